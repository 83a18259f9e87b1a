#include "transport/shm/rings.h"

/* A ring wraps early, after a few rounds' worth, so that it stays in the cache. */
enum { ROUNDS_PER_LAP = 4, SHORTEST_LAP = 64 << 10 };

/* About the positions before `limit`. It also finds the ring's oldest position in use. */
static room_state survey(hccl_shm *shm, shm_ring *ring, uint64_t start, uint64_t limit,
                         uint64_t owner) {
    uint64_t oldest = ring->promised ? ring->first_promised : start;
    room_state state = oldest < limit ? ROOM_HELD_BY_OTHERS : ROOM_FREE;
    for (int i = 0; i < HCCL_MAX_LANES * shm->count; i++) {
        shm_channel *channel = &shm->channels[i];
        collect_acks(channel);
        for (uint32_t ticket = channel->sends_confirmed; ticket != channel->sends_announced;) {
            const shm_holding *held = &channel->holdings[++ticket % HCCL_QUEUE_DEPTH];
            if (held->ring != ring || has_ack(channel->theirs, ticket)) {
                continue;
            }
            oldest = held->position < oldest ? held->position : oldest;
            if (held->position < limit && state != ROOM_HELD_BY_OTHERS) {
                state = held->owner == owner ? ROOM_HELD_BY_OWNER : ROOM_HELD_BY_OTHERS;
            }
        }
    }
    if (state == ROOM_FREE) {
        ring->oldest = oldest;
    }
    return state;
}

static uint64_t next_position(const hccl_shm *shm, const shm_ring *ring, size_t bytes) {
    size_t lap = smaller(shm->ring_bytes, larger(SHORTEST_LAP, ROUNDS_PER_LAP * bytes));
    uint64_t into_ring = ring->head & (shm->ring_span - 1);
    return ring->head + (into_ring + bytes > lap ? shm->ring_span - into_ring : 0);
}

room_state shm_reserve(hccl_shm *shm, shm_ring *ring, size_t bytes, uint64_t owner,
                       uint64_t *position) {
    uint64_t start = next_position(shm, ring, bytes);
    if (start + bytes - ring->oldest > shm->ring_span) {
        room_state state = survey(shm, ring, start, start + bytes - shm->ring_span, owner);
        if (state != ROOM_FREE) {
            return state;
        }
    }
    ring->head = start + bytes;
    *position = start;
    return ROOM_FREE;
}

/* A longer copy may overwrite its lines without fetching them, which is faster still. */
void shm_claim_next_room(const hccl_shm *shm, const shm_ring *ring, size_t bytes) {
    if (bytes < SMALLEST_CHOSEN_COPY) {
        claim_lines(own_address(shm, offset_of(shm, ring, next_position(shm, ring, bytes))), bytes);
    }
}
