/* Room in a rank's staging rings, which comes back as its readers acknowledge their messages. */
#pragma once

#include "transport/shm/queues.h"

/* A lane may wait for room that its own earlier messages hold, as unbuffered sends would. Anyone
   else's may stay for good. */
typedef enum { ROOM_FREE, ROOM_HELD_BY_OWNER, ROOM_HELD_BY_OTHERS } room_state;

static inline uint64_t room_owner(uint64_t stream, uint16_t lane) { return stream << 16 | lane; }

/* Takes the room if it is free. Before the lock is let go, it must be promised or held. */
room_state shm_reserve(hccl_shm *shm, shm_ring *ring, size_t bytes, uint64_t owner,
                       uint64_t *position);
/* Starts to fetch the lines that the next such reservation would get. */
void shm_claim_next_room(const hccl_shm *shm, const shm_ring *ring, size_t bytes);
