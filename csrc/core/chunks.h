/* Where the chunks of a slice lie, and copies between them and contiguous messages. */
#pragma once

#include "copy.h"
#include "runtime.h"

static inline int64_t piece_of(int64_t window, int parts) {
    return parts == 1 ? window : (int64_t)aligned((window + parts - 1) / parts);
}

static inline hccl_span locate(const hccl_lane *lane, const hccl_place *place) {
    const hccl_run *run = &lane->comm->run;
    const hccl_blocks *blocks =
        place->space == HCCL_INPUT ? &run->arguments->input : &run->arguments->output;
    int64_t window = lane->window, piece = lane->piece;
    int64_t length = block_length(blocks, place->block);
    if (length != run->arguments->longest_block) {
        window = larger(0, smaller(length - lane->offset, window));
        piece = piece_of(window, run->plan->parts);
    }
    int64_t start = smaller(place->part * piece, window);
    size_t bytes = smaller(piece, window - start);
    switch (place->space) {
    case HCCL_SCRATCH:
        return (hccl_span){lane->scratch + place->slot * run->slot_bytes, bytes};
    case HCCL_LENT:
        return (hccl_span){lane->lent[place->slot], bytes};
    default:
        return (hccl_span){
            (char *)((uintptr_t)block_address(blocks, place->block) + lane->offset + start), bytes};
    }
}

static inline const hccl_place *places_of(const hccl_lane *lane, const hccl_transfer *transfer) {
    return lane->comm->run.places + transfer->message->first_place;
}

static inline void copy_to(const hccl_lane *lane, const hccl_place *place, hccl_span target,
                           const char *source) {
    if (!target.bytes) {
        return;
    }
    if (lane->comm->run.plan->streaming && place->space == HCCL_OUTPUT) {
        hccl_stream_copy(target.address, source, target.bytes);
        hccl_stream_fence();
    } else {
        copy_cached(target.address, source, target.bytes);
    }
}

static inline void gather_chunks(const hccl_lane *lane, const hccl_transfer *transfer, char *to) {
    for (int i = 0; i < transfer->message->place_count; i++) {
        hccl_span chunk = locate(lane, places_of(lane, transfer) + i);
        if (chunk.bytes) {
            copy_cached(to, chunk.address, chunk.bytes);
            to += chunk.bytes;
        }
    }
}

static inline void scatter_chunks(const hccl_lane *lane, const hccl_transfer *transfer,
                                  const char *from) {
    for (int i = 0; i < transfer->message->place_count; i++) {
        const hccl_place *place = places_of(lane, transfer) + i;
        hccl_span chunk = locate(lane, place);
        copy_to(lane, place, chunk, from);
        from += chunk.bytes;
    }
}

/* Lets the folds read a message of lent chunks where it is. */
static inline void borrow_chunks(hccl_lane *lane, const hccl_transfer *transfer, char *from) {
    for (int i = 0; i < transfer->message->place_count; i++) {
        const hccl_place *place = places_of(lane, transfer) + i;
        lane->lent[place->slot] = from;
        from += locate(lane, place).bytes;
    }
}

/* Where a link that needs one piece of memory finds or leaves the message. */
static inline char *contiguous_home(const hccl_lane *lane, const hccl_transfer *transfer) {
    return transfer->contiguous
               ? transfer->data.address
               : lane->scratch + transfer->message->packing_slot * lane->comm->run.slot_bytes;
}

/* Moves a message that has arrived in its contiguous home to its places. */
static inline void settle_chunks(hccl_lane *lane, const hccl_transfer *transfer) {
    if (transfer->contiguous) {
        return;
    }
    if (places_of(lane, transfer)->space == HCCL_LENT) {
        borrow_chunks(lane, transfer, contiguous_home(lane, transfer));
    } else {
        scatter_chunks(lane, transfer, contiguous_home(lane, transfer));
    }
}
