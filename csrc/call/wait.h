/* The one wait. It advances all calls in flight and keeps MPI's traffic moving. Now and then it
   lets Python look for the cause of a stall, and a caller from Python run its signal handlers. */
#pragma once

#include <unistd.h>

#include "call/request.h"
#include "engine/progress.h"
#include "observe/threads.h"

/* Adds what the wait still needs. */
typedef void wait_describer(void *context, wait_description *wait);

/* These two return false if a handler raised. In the first that fails the communicator. */
bool await_request(request *it, python_access *ask);
/* For any set of requests, ours or MPI's. `is_over` must enter MPI. `describe` and `comm` may be
   NULL. It also returns false if the wait is interrupted. */
bool await_condition(bool (*is_over)(void *), wait_describer *describe, void *context,
                     communicator *comm, python_access *ask);

/* The same for MPI's own messages. It never sleeps, since only MPI sees whether they move. */
bool keep_awaiting_mpi(bool (*is_over)(void *), wait_describer *describe, void *context,
                       python_access *ask);

/* With no watchdog, MPI stands still while a thread waits for the GIL. The main thread has to take
   it all the same, for the signals. */
static inline bool may_wait_for_gil(int thread) {
    return hccl_constants.threads_may_call_mpi || thread == getpid();
}

operation operation_of_request(const request *it);

/* These two have the error explained, if there is one. The call must have ended. */
bool has_succeeded(request *it, python_access *ask);
bool is_ready(communicator *comm, python_access *ask);
