/* Keeps the point-to-point messages of communicators apart. A tag holds the receiver's context,
   the hash of the calls so far, and the lane.

   Each rank picks its own contexts, so making and freeing a communicator needs no message. A rank
   tells a peer its context when it first receives from it, or when the peer asks. These need the
   engine lock. */
#pragma once

#include "transport/over_mpi/peers.h"

/* Notes a fault if it fails. */
bool introduce_to(hccl_comm *comm, int rank);
void release_context(hccl_comm *comm);
/* 0 if it has needed none. */
static inline int context_of(const hccl_comm *comm) { return p2p_comm(comm)->context; }

int call_tag(const hccl_fabric *fabric, int context, uint32_t call_hash, int lane);

/* These lie among the tags of context 0, which no communicator has. */
static inline int traffic_tag(int context, hccl_traffic kind) {
    return context << HCCL_TRAFFIC_BITS | kind;
}
