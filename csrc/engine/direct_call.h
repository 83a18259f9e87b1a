/* A direct call keeps large data on the GPUs of one host. The host drives it: a rank queues a step,
   waits for its GPU, and meets the other ranks before the next step. */
#pragma once

#include "state/comm.h"

/* NULL if the ranks try the direct path for such a call, given the option. They all find the same.
 */
const char *hccl_why_not_direct(const hccl_comm *comm, hccl_signature signature,
                                int64_t longest_block);

/* ---- From here on for C only. These need the engine lock. ---- */

typedef enum { DIRECT_RUNNING, DIRECT_DONE, DIRECT_DECLINED } direct_outcome;

/* Where each pair has its own count, only the vote tells how large the call is. */
static inline bool tries_direct_path(const hccl_comm *comm, const hccl_arguments *arguments) {
    hccl_signature signature = arguments->signature;
    return comm->settings.tries_direct_calls && !arguments->handed_over &&
           !hccl_why_not_direct(comm, signature,
                                has_pair_counts(signature.collective) ? INT32_MAX
                                                                      : arguments->longest_block);
}

/* For the running call. It sets `comm->direct`, or notes a fault. */
void direct_start(hccl_comm *comm);
/* If it is declined, that is so on all ranks, and no data has been touched. */
direct_outcome direct_advance(hccl_comm *comm, bool *moved);
/* Afterwards the GPU no longer touches the call's buffers. */
void direct_abandon(hccl_comm *comm);
