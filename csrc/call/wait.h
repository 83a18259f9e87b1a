/* The one wait. It advances all calls in flight and keeps MPI's traffic moving. Now and then it
   lets Python look for the cause of a stall, and a caller from Python run its signal handlers. */
#pragma once

#include "call/request.h"

/* These two return false if a handler raised. In the first that fails the communicator. */
bool await_request(request *it, python_access *ask);
/* For any set of requests, ours or MPI's. `is_over` must enter MPI. `comm` may be NULL. */
bool await_condition(bool (*is_over)(void *), void *context, communicator *comm,
                     python_access *ask);

/* These two have the error explained, if there is one. The call must have ended. */
bool has_succeeded(request *it, python_access *ask);
bool is_ready(communicator *comm, python_access *ask);
