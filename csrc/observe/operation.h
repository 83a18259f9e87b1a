/* One thing that a thread can wait for. */
#pragma once

#include "observe/observed_comms.h"
#include "plan/signature.h"

/* hccl_mpi/observe/whereabouts.py has the same. */
typedef enum {
    AWAITS_UNKNOWN, /* It may end by itself. */
    AWAITS_RECEIVER,
    AWAITS_SENDER,
    AWAITS_ALL,   /* A collective call that MPI runs. */
    AWAITS_ANY,   /* Any other rank of the communicator may end it. */
    AWAITS_QUEUE, /* A call that we run. */
    AWAITS_END_OF_JOB
} awaited_kind;

typedef struct {
    awaited_kind kind;
    comm_reference on;
    const char *name; /* Of the call that began it. */
    int64_t bytes;
    union {
        struct {
            int peer, tag; /* As MPI was given them. */
            int receiver;  /* If it is a send too, and either half may be done. Else negative. */
        };
        uint64_t sequence; /* Among the communicator's collective calls. 0 for one on a group. */
        struct {
            uint64_t queue;
            hccl_signature signature;
        };
    };
} operation;
