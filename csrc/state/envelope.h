/* What a message says about itself, so that its receiver never takes one of another call. */
#pragma once

#include "state/journal.h"

typedef struct {
    uint32_t call_hash, bytes;
    uint64_t dtype : 8;
    uint64_t rest : 56; /* What later slices hold of its block, if it tells the block's length. */
} hccl_envelope;

/* In the first slice of a call whose receivers may have more room than they need. */
static inline bool tells_length(const hccl_lane *lane) {
    return lane->run->allows_spare_room && !lane->offset;
}

static inline int block_of(const hccl_lane *lane, const hccl_transfer *transfer) {
    return lane->run->places[transfer->message->first_place].block;
}

static inline hccl_envelope envelope_of(const hccl_lane *lane, const hccl_transfer *send) {
    int64_t rest = 0;
    if (tells_length(lane)) {
        rest = block_length(&lane->run->input, block_of(lane, send)) - send->bytes;
    }
    return (hccl_envelope){send->call_hash, send->bytes, send->dtype, rest};
}

/* For a message of the running call. */
static inline bool accept_type(hccl_comm *comm, uint8_t found, uint8_t expected) {
    comm->orders |= found & BOTH_ORDERS;
    return types_match(found & ~BOTH_ORDERS, expected);
}

/* Whether it is the message that the receive waits for, which must then take it. Another is left
   alone: the wait stalls, and the watchdog finds out why. */
static inline bool accept_envelope(hccl_lane *lane, hccl_transfer *receive, hccl_envelope found) {
    if (found.call_hash != receive->call_hash) {
        return false;
    }
    bool is_of_type = accept_type(lane->comm, found.dtype, receive->dtype);
    if (!tells_length(lane)) {
        return is_of_type && found.bytes == receive->bytes;
    }
    int64_t length = found.bytes + (int64_t)found.rest;
    if (!journal_fit_block(lane->comm, receive->message->peer, block_of(lane, receive), length,
                           is_of_type && found.bytes <= receive->bytes)) {
        return false;
    }
    receive->bytes = found.bytes;
    lane->run->untold_lengths--;
    return true;
}
