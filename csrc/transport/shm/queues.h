/* The two queues of descriptors between this rank and a local peer, on one lane. */
#pragma once

#include "transport/shm/segments.h"

/* ---- Outgoing ---- */

/* Acks are read only on need, because each look moves a cache line between cores. */
static inline void collect_acks(shm_channel *channel) {
    while (channel->sends_confirmed != channel->sends_announced &&
           has_ack(channel->theirs, channel->sends_confirmed + 1)) {
        channel->sends_confirmed++;
    }
}

static inline bool has_free_descriptors(shm_channel *channel, uint32_t count) {
    if (channel->sends_announced - channel->sends_confirmed + count > HCCL_QUEUE_DEPTH) {
        collect_acks(channel);
    }
    return channel->sends_announced - channel->sends_confirmed + count <= HCCL_QUEUE_DEPTH;
}

static inline shm_descriptor *next_descriptor(const shm_channel *channel) {
    return &channel->ours->descriptors[(channel->sends_announced + 1) % HCCL_QUEUE_DEPTH];
}

/* Sends the next descriptor, whose payload or offset has been written. Returns its ticket. */
static inline uint32_t announce(shm_channel *channel, uint64_t stream, shm_protocol protocol,
                                hccl_envelope envelope, shm_holding held) {
    shm_descriptor *descriptor = next_descriptor(channel);
    uint32_t ticket = ++channel->sends_announced;
    descriptor->call_hash = envelope.call_hash;
    descriptor->bytes = envelope.bytes;
    if (protocol != SHM_INLINE) {
        descriptor->rest = envelope.rest;
    }
    uint64_t label = label_of(stream, envelope.dtype, protocol) | (uint8_t)ticket;
    atomic_store_explicit(&descriptor->label, label, memory_order_release);
    channel->holdings[ticket % HCCL_QUEUE_DEPTH] = held;
    return ticket;
}

/* ---- Incoming ---- */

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

static inline hccl_envelope envelope_in(const shm_descriptor *descriptor, uint64_t label) {
    uint64_t rest = protocol_in(label) == SHM_INLINE ? 0 : descriptor->rest;
    return (hccl_envelope){descriptor->call_hash, descriptor->bytes, dtype_in(label), rest};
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

/* What was read counts only if its owner was still in the call afterwards. */
static inline bool was_withdrawn(shm_descriptor *descriptor, shm_protocol protocol) {
    if (!is_zero_copy(protocol)) {
        return false;
    }
    atomic_thread_fence(memory_order_acquire);
    return descriptor->withdrawn;
}
