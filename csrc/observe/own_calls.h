/* For the trace: the program's calls that can block, other than the collectives that run here.
   They have a ring of their own, since there may be far more of them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int32_t peer, tag; /* The peer is negative if there is none. */
} hccl_peer_and_tag;

typedef struct {
    int64_t start_ns, end_ns, bytes; /* On CLOCK_MONOTONIC. */
    int32_t site, thread;
    hccl_peer_and_tag sent, received; /* Of several messages, those that ended last. */
    int32_t comm_size;                /* 0 if the communicator is not known. */
    char comm_name[64];
} hccl_own_call;

/* Records them from now on, while the profile is on. */
void hccl_trace_own_calls(hccl_own_call *ring, size_t room);
/* As `hccl_take_events`. */
size_t hccl_take_own_calls(hccl_own_call *taken, size_t room, uint64_t *overwritten);

/* ---- From here on for C only ---- */

#include "observe/observed_comms.h"

extern _Atomic bool own_calls_are_traced;

/* By its name in MPI or in Python. */
bool can_block(const char *name);
void note_communicator(hccl_own_call *call, const observed_comm *comm);
void record_own_call(const hccl_own_call *call);
