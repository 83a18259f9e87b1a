/* What a communicator keeps about its traffic through MPI. The engine lock guards it. */
#pragma once

#include <stdlib.h>

#include "transport/over_mpi/p2p.h"

/* Of the collectives, in one direction. */
typedef struct {
    uint64_t messages, bytes;
} p2p_count;

typedef struct {
    int context; /* 0 until it is known. */
    bool knows_ours;
    bool uses_tags[2];    /* By whether for sends. Until then first messages are notes. */
    bool has_had_traffic; /* From this rank. */
    int64_t needed_since; /* When a send first lacked its context, or 0. */
    p2p_count sent, confirmed, received;
    int *tags; /* Of the last sends. */
    uint64_t tag_count;
} p2p_peer;

TRANSPORT_STATE(p2p_comm, P2P_TRANSPORT, hccl_comm, {
    int context, orphan_count;
    p2p_peer *peers;            /* By rank; made on first use. */
    struct p2p_orphan *orphans; /* Transfers that MPI still had when the communicator failed. */
})

enum { CONTEXT_TIERS = 3 };

TRANSPORT_STATE(p2p_fabric, P2P_TRANSPORT, hccl_fabric, {
    uint8_t *contexts; /* Made on first use. */
    int last_taken[CONTEXT_TIERS];
    struct p2p_note *notes; /* That have arrived and are still to be used, the oldest first. */
})

/* Notes a fault if it fails. */
static inline p2p_peer *p2p_peer_of(hccl_comm *comm, int rank) {
    p2p_comm_state *own = p2p_comm(comm);
    if (!own->peers && !(own->peers = calloc(comm->settings.size, sizeof(p2p_peer)))) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
        return NULL;
    }
    return &own->peers[rank];
}
