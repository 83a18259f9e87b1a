/* The queues of all communicators. Any thread that waits advances every one of them, so calls may
   be awaited in any order. Never take the lock while holding the GIL. */
#pragma once

#include "state.h"

void engine_lock(void);
void engine_unlock(void);

/* Queues the calls, each behind its communicator's earlier ones, and takes a first step. A blocking
   batch runs beside the queue. On a communicator that is not ready a call fails at once. */
void engine_submit(hccl_call *const *calls, int count);
/* Returns whether the call has ended; it gives up after `timeout_ns`. */
bool engine_wait(const hccl_call *call, int64_t timeout_ns);

static inline bool has_ended(const hccl_call *call) {
    return atomic_load_explicit(&call->outcome, memory_order_acquire) != CALL_QUEUED;
}

/* These need the lock. */
hccl_comm *engine_busy_comms(void);
/* While a user's op runs, its calls are ended only when the op returns. */
void engine_fail(hccl_comm *comm);
/* Gives up the lock, since the op may run any Python, and takes it again. */
void engine_enter_user_op(hccl_comm *comm);
void engine_leave_user_op(hccl_comm *comm);
/* MPI is finalizing and Python may be gone: generalized requests are left alone from now on. */
void engine_forget_requests(void);

/* What the AICPU thread goes by. */
typedef struct {
    _Atomic int aicpu_calls, large_calls, nonblocking_calls, waiting_threads;
    _Atomic int64_t yield_after_ns, sleep_after_ns;
} hccl_load;
extern hccl_load engine_load;

static inline bool has_background_calls(void) {
    return engine_load.aicpu_calls || engine_load.nonblocking_calls;
}

/* Keeps the application's own MPI traffic moving during a wait that may not involve MPI. */
void engine_nudge_mpi(void);
