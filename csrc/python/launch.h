/* From Python objects to a queued call, and the wait for it. All of this needs the GIL.

   A route is the tuple (address of the hccl_comm, plans by key, session, whether nonblocking
   calls run here). */
#pragma once

#include "arguments.h"

enum { ROUTE_COMM, ROUTE_PLANS, ROUTE_SESSION, ROUTE_NONBLOCKING };

/* A call and the objects that own its memory. */
typedef struct {
    hccl_call call;
    PyObject *plan;
    held_buffers held;
} prepared_call;

/* Succeeds if the arguments have a common form and their plan is cached. It never raises. */
bool prepare_call(PyObject *route, hccl_collective collective, PyObject *const *given,
                  prepared_call *prepared);
void release_call(prepared_call *prepared);

/* Waits for the call, after submitting it if `submit`. Returns false with an exception set if it
   failed or a signal handler raised; the session then keeps what `belongings` returns. */
bool complete_call(PyObject *route, hccl_call *call, bool submit, PyObject *(*belongings)(void *),
                   void *context);
