/* Keeps the point-to-point messages of communicators apart. A tag holds the receiver's context,
   the hash of the calls so far, and the lane.

   Each rank picks its own contexts, so making and freeing a communicator needs no message. A rank
   tells a peer its context when it first receives from it, or when the peer asks. These need the
   engine lock. */
#pragma once

#include "transport/over_mpi/p2p.h"

/* What MPI has had for one peer since a send to it was last synchronous. */
typedef struct {
    uint64_t first_call_over; /* 0 if MPI has never had anything for it. */
    size_t bytes;
} send_window;

typedef struct p2p_peer {
    int context; /* 0 until it is known. */
    bool is_needed, knows_ours; /* A send has needed its context; it has ours. */
    send_window window;
} p2p_peer;

TRANSPORT_STATE(p2p_comm, P2P_TRANSPORT, hccl_comm, {
    int context, orphan_count;
    p2p_peer *peers;            /* By rank; made on first use. */
    struct p2p_orphan *orphans; /* Transfers that MPI still had when the communicator failed. */
})

/* These note a fault if they fail. */
p2p_peer *p2p_peer_of(hccl_comm *comm, int rank);
bool introduce_to(hccl_comm *comm, int rank);

void read_introductions(hccl_comm *comm);
void release_context(hccl_comm *comm);

int call_tag(const hccl_fabric *fabric, int context, uint32_t call_hash, int lane);

/* These lie among the tags of context 0, which no communicator has. */
static inline int traffic_tag(int context, hccl_traffic kind) {
    return context << HCCL_TRAFFIC_BITS | kind;
}
