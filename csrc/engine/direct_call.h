/* A direct call keeps large data on the GPUs of one host. The host drives it: a rank queues a step,
   waits for its GPU, and meets the other ranks before the next step. */
#pragma once

#include "state/comm.h"

/* Whether the ranks try the direct path for such a call. They all get the same answer. */
bool hccl_may_go_direct(const hccl_comm *comm, hccl_signature signature, int64_t longest_block);

/* ---- From here on for C only. These need the engine lock. ---- */

typedef enum { DIRECT_RUNNING, DIRECT_DONE, DIRECT_DECLINED } direct_outcome;

/* For the running call. It sets `comm->direct`, or notes a fault. */
void direct_start(hccl_comm *comm);
/* If it is declined, that is so on all ranks, and no data has been touched. */
direct_outcome direct_advance(hccl_comm *comm, bool *moved);
/* Afterwards the GPU no longer touches the call's buffers. */
void direct_abandon(hccl_comm *comm);
