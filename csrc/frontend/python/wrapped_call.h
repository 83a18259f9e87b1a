/* mpi4py can only raise an error code. While a method is wrapped, its calls of MPI come to
   csrc/frontend/pmpi, which leaves the real exception here. */
#pragma once

#include "frontend/pmpi/entry.h"
#include "frontend/python/method.h"
#include "observe/own_calls.h"

typedef struct {
    python_context *context;
    PyObject *exception, **outer_exception;
    const char *outer_method;
    observed_call whole; /* Its thread is NULL unless the profile needs it. */
    bool has_left_a_send;
} wrapped_call;

static inline void begin_wrapped(wrapped_call *call, const method *it) {
    python_context *context = &from_python;
    *call = (wrapped_call){context, NULL, context->exception, context->method, {0}, false};
    context->exception = &call->exception;
    context->method = it->own_name;
    /* A lower-case method makes several calls of MPI, and is one call in the profile. */
    if (profile_is_on && *it->own_name >= 'a' && can_block(it->own_name)) {
        call->whole = enter_call(it->own_name, 0);
    }
}

void raise_left_exception(wrapped_call *call);

/* Returns false after raising the exception that was left, in place of any other. */
static inline bool end_wrapped(wrapped_call *call) {
    if (call->whole.thread) {
        leave_call(call->whole);
    }
    call->context->exception = call->outer_exception;
    call->context->method = call->outer_method;
    if (call->exception) {
        raise_left_exception(call);
        return false;
    }
    return true;
}

/* After an error has ended a wait, MPI may still use the buffers of its own requests. So these stay
   for good, and let go of their buffers only if the program completes them. Takes one request, a
   sequence of them, or anything else. */
void keep_open_requests(PyObject *requests);

/* As PyObject_Vectorcall. The streams of arrays on a device are found among its arguments. */
PyObject *call_mpi4py(PyObject *function, PyObject *const *args, size_t count, PyObject *keywords);

/* Calls mpi4py's method. */
method_body run_wrapped;
