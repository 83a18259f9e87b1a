/* The transport between the ranks of one host. Each message is announced by a descriptor, in a
   queue that only its sender writes; `shm_segments.h` has the protocols by which the data follows.
 */
#pragma once

#include "regions.h"
#include "shm_segments.h"
#include "transport.h"

/* ---- Room in the rings (shm_rings.c) ---- */

/* A lane may wait for room that its own earlier messages hold, as unbuffered sends would. Anyone
   else's may stay for good. */
typedef enum { ROOM_FREE, ROOM_HELD_BY_OWNER, ROOM_HELD_BY_OTHERS } room_state;

static inline uint64_t room_owner(uint64_t stream, uint16_t lane) { return stream << 16 | lane; }

/* Takes the room if it is free. Before the lock is let go, it must be promised or held. */
room_state shm_reserve(hccl_shm *shm, shm_ring *ring, size_t bytes, uint64_t owner,
                       uint64_t *position);
/* Starts to fetch the lines that the next such reservation would get. */
void shm_claim_next_room(const hccl_shm *shm, const shm_ring *ring, size_t bytes);

/* ---- Sending (shm_send.c) ---- */

void shm_post(hccl_lane *lane, hccl_transfer *transfer);
bool shm_start_send(hccl_lane *lane, hccl_transfer *transfer);
bool shm_test_send(hccl_lane *lane, hccl_transfer *transfer);
/* Takes back a lane's zero-copy sends, and gives up the room that it was promised. */
void shm_withdraw(hccl_lane *lane);
bool shm_awaits_ack(hccl_comm *comm, int peer);

/* ---- Receiving (shm_receive.c) ---- */

bool shm_start_receive(hccl_lane *lane, hccl_transfer *transfer);
void shm_release(hccl_lane *lane, hccl_transfer *transfer);

/* ---- Choosing between a ring and the kernel's copy (shm_link_race.c) ---- */

/* Only a copy out of the ring can scatter. A rank with gaps assumes that its peers have too. */
static inline bool is_raced(const hccl_lane *lane, const hccl_transfer *transfer) {
    const hccl_run *run = lane->run;
    return transfer->bytes >= SMALLEST_ZERO_COPY && run->plan->races_links &&
           transfer->contiguous && !run->input.has_gaps && !run->arguments->output.has_gaps;
}

bool shm_race_picks_kernel(const hccl_lane *lane, const hccl_transfer *transfer);
/* This rank has just staged or read the data of a raced message. */
void shm_time_copy(shm_channel *channel, const hccl_transfer *transfer, int64_t began_ns);

/* ---- Messages that come before their receive (shm_unexpected.c) ---- */

/* For a receive that has found nothing. `end` is the first ticket that the peer has not written. */
void shm_make_way(hccl_lane *lane, const hccl_transfer *transfer, uint32_t end);
void shm_unblock(hccl_comm *comm, const hccl_query *query);
/* The caller frees it. */
shm_unexpected *shm_unlink_unexpected(shm_channel *channel, shm_unexpected **link);
/* Drops what has come for a communicator that failed. */
void shm_discard(hccl_comm *comm);

/* The descriptor has said that MPI carries the data. */
static inline void pass_to_p2p(hccl_lane *lane, hccl_transfer *transfer) {
    transfer->transport = &p2p_transport;
    transfer->state = TRANSFER_PENDING;
    p2p_transport.start(lane, transfer);
}

/* ---- The queue of outgoing descriptors ---- */

/* Acks are read only on need, because each look moves a cache line between cores. */
static inline void collect_acks(shm_channel *channel) {
    while (channel->sends_confirmed != channel->sends_announced &&
           has_ack(channel->theirs, channel->sends_confirmed + 1)) {
        channel->sends_confirmed++;
    }
}

static inline bool has_free_descriptor(shm_channel *channel) {
    if (channel->sends_announced - channel->sends_confirmed == HCCL_QUEUE_DEPTH) {
        collect_acks(channel);
    }
    return channel->sends_announced - channel->sends_confirmed < HCCL_QUEUE_DEPTH;
}

/* ---- The queue of incoming descriptors ---- */

static inline shm_descriptor *descriptor_of(const shm_channel *channel, uint32_t ticket) {
    return &channel->theirs->descriptors[ticket % HCCL_QUEUE_DEPTH];
}

/* Moves `ticket` on to the next descriptor that has not been taken. Returns false if it is not
   there yet. */
static inline bool find_untaken(const shm_channel *channel, uint32_t *ticket, uint64_t *label) {
    while (channel->taken[*ticket % HCCL_QUEUE_DEPTH] == *ticket) {
        ++*ticket;
    }
    *label = atomic_load_explicit(&descriptor_of(channel, *ticket)->label, memory_order_acquire);
    return (uint8_t)*label == (uint8_t)*ticket;
}

static inline void take(shm_channel *channel, uint32_t ticket) {
    channel->taken[ticket % HCCL_QUEUE_DEPTH] = ticket;
    while (channel->taken[channel->first_untaken % HCCL_QUEUE_DEPTH] == channel->first_untaken) {
        channel->first_untaken++;
    }
}

static inline void write_ack(shm_channel *channel, uint32_t ticket) {
    atomic_store_explicit(&channel->ours->acks[ticket % HCCL_QUEUE_DEPTH], ticket,
                          memory_order_release);
}

static inline void claim_next_descriptor(const shm_channel *channel) {
    claim_lines(&channel->ours->descriptors[(channel->sends_announced + 1) % HCCL_QUEUE_DEPTH], 1);
}

/* What was read counts only if its owner was still in the call afterwards. */
static inline bool was_withdrawn(shm_descriptor *descriptor, shm_protocol protocol) {
    if (!is_zero_copy(protocol)) {
        return false;
    }
    atomic_thread_fence(memory_order_acquire);
    return descriptor->withdrawn;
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
        return comm->owner->regions[descriptor->region].bases[peer] + descriptor->offset;
    }
}
