/* The transport that every pair of ranks has: MPI point-to-point. */
#pragma once

#include "state/transport.h"

/* Over TCP, MPI asks before it sends 64 KiB, and the answer queues behind the peer's own data. */
#define HCCL_TCP_CHUNK_BYTES 61440

/* A context tells this rank which communicator a message is for. It is taken on first use, and
   is 0 if none is left. */
int hccl_comm_context(hccl_comm *comm);
/* Tells it all its ranks' contexts, which it would otherwise learn one by one. */
bool hccl_set_contexts(hccl_comm *comm, const int *contexts);
/* For a freed communicator with unreceived messages, which a new owner could take for its own. */
void hccl_retire_context(uint64_t key);

/* ---- From here on for C only ---- */

extern const hccl_transport p2p_transport;

/* Whether a send to that rank waits for its context. */
bool awaits_context(const hccl_comm *comm, int rank);
