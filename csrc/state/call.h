/* One call, from its submission to its end. */
#pragma once

#include <stdatomic.h>

#include "plan/plan.h"

typedef enum { CALL_IDLE, CALL_QUEUED, CALL_DONE, CALL_FAILED } hccl_outcome;

/* It and all that it points to must live until it has ended. */
typedef struct hccl_call {
    /* The front end sets these. */
    struct hccl_comm *comm;
    const hccl_plan *plan; /* NULL in a batch, and in a call that only waits for `event`. */
    hccl_arguments arguments;
    const struct hccl_call *event;
    hccl_engine engine;
    bool fast, nonblocking;
    /* It may read these. */
    bool began; /* False in a call that the communicator refused. */
    _Atomic hccl_outcome outcome;
    /* The engine's own. */
    bool has_yet_to_send;     /* Its submission has taken no step. */
    bool was_sent_ahead;      /* The sends of its first round were made before it began. */
    uint64_t hash;            /* That which the journal will give it, if so. */
    struct hccl_batch *batch; /* Once a batch has started. */
    struct mpi_grequest *grequest;
    int64_t start_ns, busy_ns;
    int32_t site;        /* Among the profile's, for the trace. */
    uint32_t float_mode; /* Of the thread that submitted a reduction. */
    struct hccl_call *next;
} hccl_call;

static inline bool hccl_has_ended(const hccl_call *call) {
    return atomic_load_explicit(&call->outcome, memory_order_acquire) != CALL_QUEUED;
}
