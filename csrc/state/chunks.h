/* Where the chunks of a slice lie, and copies between them and contiguous messages. */
#pragma once

#include "kernels/copy.h"
#include "state/comm.h"

typedef struct {
    char *address; /* NULL if it has gaps. */
    size_t bytes;
    int64_t position; /* In its block. */
} hccl_chunk;

static inline int64_t piece_of(const hccl_run *run, int64_t window) {
    int parts = run->plan->parts;
    if (parts == 1) {
        return window;
    }
    int64_t share = (window + parts - 1) / parts;
    return run->grain == HCCL_ALIGNMENT ? (int64_t)aligned(share)
                                        : (share + run->grain - 1) / run->grain * run->grain;
}

static inline const hccl_blocks *blocks_of(const hccl_lane *lane, const hccl_place *place) {
    return lane->blocks[place->space != HCCL_INPUT];
}

static inline char *slot_address(const hccl_lane *lane, int slot) {
    return lane->scratch + slot * lane->run->slot_bytes;
}

static inline hccl_chunk locate(const hccl_lane *lane, const hccl_place *place) {
    const hccl_run *run = lane->run;
    const hccl_blocks *blocks = blocks_of(lane, place);
    int64_t window = lane->window, piece = lane->piece;
    int64_t length = block_length(blocks, place->block);
    if (length != run->arguments->longest_block) {
        window = larger(0, smaller(length - lane->offset, window));
        piece = piece_of(run, window);
    }
    int64_t start = smaller(place->part * piece, window), position = lane->offset + start;
    size_t bytes = smaller(piece, window - start);
    if (place->space <= HCCL_OUTPUT) {
        /* An absent buffer has no base. */
        uintptr_t address = (uintptr_t)blocks->base + block_offset(blocks, place->block) + position;
        return (hccl_chunk){block_has_gaps(blocks, place->block) ? NULL : (char *)address, bytes,
                            position};
    }
    if (place->space == HCCL_HEADER) {
        return (hccl_chunk){(char *)&run->headers[place->slot],
                            lane->offset ? 0 : sizeof *run->headers, 0};
    }
    bool is_borrowed = place->space == HCCL_BORROWED;
    return (hccl_chunk){is_borrowed ? lane->borrowed[place->slot] : slot_address(lane, place->slot),
                        bytes, 0};
}

/* A view in which the chunk starts at its `position`. */
static inline hccl_view chunk_view(const hccl_lane *lane, const hccl_place *place,
                                   hccl_chunk chunk) {
    return chunk.address ? (hccl_view){.base = chunk.address, .offset = -chunk.position}
                         : block_view(blocks_of(lane, place), place->block);
}

static inline const hccl_place *places_of(const hccl_lane *lane, const hccl_transfer *transfer) {
    return lane->run->places + transfer->message->first_place;
}

static inline void copy_to(const hccl_lane *lane, const hccl_place *place, hccl_chunk target,
                           const char *source) {
    if (!target.bytes) {
        return;
    }
    bool goes_to_memory = lane->run->outgrows_cache && place->space == HCCL_OUTPUT;
    if (!target.address) {
        hccl_view view = chunk_view(lane, place, target), packed = {.base = (char *)source};
        goes_to_memory
            ? hccl_copy_long_runs_to_memory(&view, target.position, &packed, 0, target.bytes)
            : hccl_scatter(&view, target.position, source, target.bytes);
    } else if (goes_to_memory) {
        copy_to_memory(target.address, source, target.bytes);
    } else {
        copy_cached(target.address, source, target.bytes);
    }
}

static inline void gather_chunks(const hccl_lane *lane, const hccl_transfer *transfer, char *to) {
    for (int i = 0; i < transfer->message->place_count; i++) {
        const hccl_place *place = places_of(lane, transfer) + i;
        hccl_chunk chunk = locate(lane, place);
        if (chunk.bytes && chunk.address) {
            copy_cached(to, chunk.address, chunk.bytes);
        } else if (chunk.bytes) {
            hccl_view view = chunk_view(lane, place, chunk);
            hccl_gather(&view, chunk.position, to, chunk.bytes);
        }
        to += chunk.bytes;
    }
}

static inline void scatter_chunks(const hccl_lane *lane, const hccl_transfer *transfer,
                                  const char *from) {
    for (int i = 0; i < transfer->message->place_count; i++) {
        const hccl_place *place = places_of(lane, transfer) + i;
        hccl_chunk chunk = locate(lane, place);
        copy_to(lane, place, chunk, from);
        from += chunk.bytes;
    }
}

/* Lets the folds read a message of borrowed chunks where it is. */
static inline void borrow_chunks(hccl_lane *lane, const hccl_transfer *transfer, char *from) {
    for (int i = 0; i < transfer->message->place_count; i++) {
        const hccl_place *place = places_of(lane, transfer) + i;
        lane->borrowed[place->slot] = from;
        from += locate(lane, place).bytes;
    }
}

/* A plan has room to gather a message of several chunks, but none for one chunk with gaps. */
static inline bool has_contiguous_home(const hccl_transfer *transfer) {
    return transfer->contiguous || transfer->message->place_count > 1;
}

/* Where a link that needs one piece of memory finds or leaves the message. */
static inline char *contiguous_home(const hccl_lane *lane, const hccl_transfer *transfer) {
    return transfer->contiguous ? transfer->address
                                : slot_address(lane, transfer->message->packing_slot);
}

/* Moves a message that has arrived in its contiguous home to its places. */
static inline void settle_chunks(hccl_lane *lane, const hccl_transfer *transfer) {
    if (transfer->contiguous) {
        return;
    }
    if (places_of(lane, transfer)->space == HCCL_BORROWED) {
        borrow_chunks(lane, transfer, contiguous_home(lane, transfer));
    } else {
        scatter_chunks(lane, transfer, contiguous_home(lane, transfer));
    }
}
