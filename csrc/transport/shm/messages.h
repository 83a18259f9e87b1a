/* How the slice loop's transfers cross shared memory. */
#pragma once

#include "transport/over_mpi/p2p.h"
#include "transport/shm/regions.h"
#include "transport/shm/rings.h"

TRANSPORT_STATE(shm_lane, SHM_TRANSPORT, hccl_lane, {
    size_t staging_bytes; /* The room that this round still needs in a ring. */
    int unstaged_sends;
    shm_ring *ring;
    uint64_t staging_position;
})

TRANSPORT_STATE(shm_transfer, SHM_TRANSPORT, hccl_transfer, {
    shm_protocol protocol;
    uint32_t ticket;
    int region;
    /* Kept by the first of the sends that have the same data. */
    enum { STAGING_NONE, STAGING_PLANNED, STAGING_DONE } staging;
    uint32_t staging_offset;
    bool is_timed;
    int64_t offered_rest; /* Of its block, or 0. */
})

/* ---- Sending (send.c) ---- */

void shm_post(hccl_lane *lane, hccl_transfer *transfer);
bool shm_start_send(hccl_lane *lane, hccl_transfer *transfer);
bool shm_test_send(hccl_lane *lane, hccl_transfer *transfer);
/* Takes back a lane's zero-copy sends, and gives up the room that it was promised. */
void shm_withdraw(hccl_lane *lane);
bool shm_awaits_ack(hccl_comm *comm, int peer);

/* ---- Receiving (receive.c) ---- */

bool shm_start_receive(hccl_lane *lane, hccl_transfer *transfer);
void shm_release(hccl_lane *lane, hccl_transfer *transfer);

/* ---- Small sends that find no room (overflow.c) ---- */

/* While there are any, the queue is closed, so that the messages keep their order. */
static inline uint32_t overflows_under_way(const shm_mailbox *sender, const shm_mailbox *receiver) {
    return sender->overflows_sent - receiver->overflows_taken;
}

/* Sends the message through MPI and returns true, if it is time to. */
bool shm_overflow(hccl_lane *lane, hccl_transfer *transfer, shm_channel *channel);
/* The oldest that has come from this peer, or NULL. */
shm_unexpected *shm_take_overflow(const hccl_comm *comm, int peer, shm_channel *channel);

/* ---- Choosing between a ring and the kernel's copy (link_race.c) ---- */

/* Up to this, the system call alone costs about as much as both copies through a ring. */
enum { LONGEST_UNRACED = 32 << 10 };

/* Only a copy out of the ring can scatter. A rank with gaps assumes that its peers have too. */
static inline bool is_raced(const hccl_lane *lane, const hccl_transfer *transfer) {
    const hccl_run *run = lane->run;
    return transfer->bytes > LONGEST_UNRACED && run->plan->races_links && transfer->contiguous &&
           !run->input.has_gaps && !run->arguments->output.has_gaps;
}

/* It also says whether the message `is_timed`. */
bool shm_race_picks_kernel(const hccl_lane *lane, hccl_transfer *transfer);
/* This rank has just staged or read the data of such a message. */
void shm_time_copy(shm_channel *channel, const hccl_transfer *transfer, int64_t began_ns);

/* ---- Reading a block in one go (unsliced.c) ---- */

/* The length of a contiguous send's block, if the peer should read all of it now. Else 0. */
size_t shm_block_to_lend(const hccl_lane *lane, const hccl_transfer *send);
/* For a zero-copy send, when it is posted. If that has given it an `offered_rest`, the second comes
   just before its descriptor and may return false to wait, and the third follows each test. */
void shm_plan_offer(hccl_lane *lane, hccl_transfer *send);
bool shm_open_offer(hccl_lane *lane, hccl_transfer *send);
void shm_follow_offer(hccl_lane *lane, hccl_transfer *send);

static inline bool has_open_offer(const hccl_transfer *send) {
    return shm_transfer(send)->offered_rest && send->state == TRANSFER_IN_FLIGHT;
}

/* For a zero-copy receive that has read its slice. If it returns true, the receive stays pending,
   and each `shm_continue_block` takes it a step further. */
bool shm_take_block(hccl_lane *lane, hccl_transfer *receive, const shm_descriptor *descriptor);
void shm_continue_block(hccl_lane *lane, hccl_transfer *receive);

/* ---- Messages that come before their receive (unexpected.c) ---- */

/* For a receive that has found nothing. `end` is the first ticket that the peer has not written.
   The second returns whether a message has come meanwhile. */
bool shm_must_make_way(shm_channel *channel, uint32_t end);
bool shm_make_way(hccl_lane *lane, const hccl_transfer *transfer, uint32_t end);
void shm_unblock(hccl_comm *comm, int peer, bool lacks_context);
/* The caller frees it. */
shm_unexpected *shm_unlink_unexpected(shm_channel *channel, shm_unexpected **link);
/* These drop what has come for a communicator that failed: now and then, and all as it resumes. */
void shm_clean_up(hccl_comm *comm);
void shm_discard(hccl_comm *comm);

/* The descriptor has said that MPI carries the data. */
static inline void pass_to_p2p(hccl_lane *lane, hccl_transfer *transfer) {
    transfer->transport = &p2p_transport;
    transfer->state = TRANSFER_PENDING;
    transfer->was_matched = true;
    p2p_transport.start(lane, transfer);
}

/* `comm` and `peer` count only for a region. */
static inline char *mapped_data(const shm_peer *owner, shm_descriptor *descriptor,
                                shm_protocol protocol, const hccl_comm *comm, int peer) {
    switch (protocol) {
    case SHM_INLINE:
        return descriptor->payload;
    case SHM_STAGED:
        return (char *)owner->segment + descriptor->offset;
    default:
        return region_base(comm, descriptor->region, peer) + descriptor->offset;
    }
}
