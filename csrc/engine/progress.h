/* The one loop in which any thread waits: a caller, the AICPU thread, or MPI_Finalize. */
#pragma once

#include "state/comm.h"

typedef struct hccl_waiter {
    const hccl_call *call; /* What it waits for, if that is one call. */
    bool (*is_over)(const struct hccl_waiter *waiter);
    void (*rest)(int64_t idle_ns);
    int64_t polls_mpi_after_ns;
    int64_t longest_idle_ns; /* The loop sets it. */
} hccl_waiter;

/* Advances calls until the wait is over, and returns whether it is. It takes the engine lock. */
bool progress_until_over(hccl_waiter *waiter, int64_t timeout_ns);

bool may_poll_in_background(void);
/* Whether a wait of this thread should spin for a moment before it does anything else. */
bool expects_prompt_peers(void);

/* After how long without progress a wait starts to yield, and to sleep. */
typedef struct {
    _Atomic int64_t yield_after_ns, sleep_after_ns;
} hccl_wait_policy;
extern hccl_wait_policy wait_policy;
