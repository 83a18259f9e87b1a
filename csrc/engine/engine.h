/* Runs calls: a front end describes one, submits it, and then tests it or waits for it.

   Here and in the other headers of this folder, any function may take the engine lock. So none may
   be called with the GIL unless it says so. */
#pragma once

#include "state/comm.h"

/* After how long without progress a wait starts to yield, and to sleep. */
void hccl_set_wait_policy(int64_t yield_after_ns, int64_t sleep_after_ns);
/* While `is_unsafe` says so, our own threads enter MPI only to serve a call. It is lock-free. */
void hccl_avoid_background_polls(bool (*is_unsafe)(void));

/* ---- From here on for C only ---- */

/* Queues calls of one communicator behind its earlier ones, and takes a first step. They fail at
   once if it is not ready. With `request`, gives an MPI request that ends with the last call, or
   returns false if MPI cannot make one. */
bool hccl_submit(hccl_call *const *calls, int count, hccl_handle *request);
/* The same for a small blocking collective, but it neither waits nor enters MPI, so its caller may
   keep the GIL. Returns false, having done nothing, if the call is not for it. */
bool hccl_submit_small(hccl_call *call);
/* To learn later whether MPI has freed the call's request. Hold it before passing the handle on. */
struct mpi_grequest *hccl_hold_request(const hccl_call *call);
/* These two advance the call and return whether it has ended: after one step, or after at most
   `timeout_ns`. */
bool hccl_test(const hccl_call *call);
bool hccl_wait(const hccl_call *call, int64_t timeout_ns);
/* Likewise, but it leaves the work to the AICPU thread, and takes no core. */
bool hccl_sleep_until_ended(const hccl_call *call, int64_t timeout_ns);
/* Advances the calls that no thread waits for until `is_over`, which must enter MPI, says so. */
bool hccl_wait_until(bool (*is_over)(void *), void *context, int64_t timeout_ns);
/* Keeps the program's own messages and windows moving, in a wait that may not involve MPI. */
void hccl_poll_mpi(void);

/* For each nonblocking call: whether its caller ended it by hccl_wait, and not MPI's Waitall.
   It is lock-free. */
void hccl_note_caller(bool waited_here);
