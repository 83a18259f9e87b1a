/* The transports that there are, and which of them a message takes. */
#pragma once

#include "transport/over_mpi/p2p.h"
#include "transport/shm/shm.h"

static const hccl_transport *const TRANSPORTS[TRANSPORT_COUNT] = {&shm_transport, &p2p_transport};

/* Both ends of a message must arrive at the same one. */
static inline const hccl_transport *transport_to(const hccl_lane *lane, int peer) {
    bool is_local = lane->comm->settings.peers[peer].local_rank >= 0;
    return is_local && lane->run->plan->link != HCCL_P2P ? &shm_transport : &p2p_transport;
}

#define FOR_EACH_TRANSPORT(function, ...)                \
    for (int each = 0; each < TRANSPORT_COUNT; each++) { \
        if (TRANSPORTS[each]->function) {                \
            TRANSPORTS[each]->function(__VA_ARGS__);     \
        }                                                \
    }

static inline bool transports_drain(hccl_comm *comm) {
    bool drained = true;
    for (int i = 0; i < TRANSPORT_COUNT; i++) {
        drained &= !TRANSPORTS[i]->drain || TRANSPORTS[i]->drain(comm);
    }
    return drained;
}

static inline bool transports_await(hccl_comm *comm, int peer) {
    bool awaited = false;
    for (int i = 0; i < TRANSPORT_COUNT; i++) {
        awaited |= TRANSPORTS[i]->awaits && TRANSPORTS[i]->awaits(comm, peer);
    }
    return awaited;
}
