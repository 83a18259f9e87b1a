/* Calls of MPI that our methods make in place of mpi4py's. They take the same observed path. */
#pragma once

#include "frontend/pmpi/message_waits.h"
#include "frontend/python/known_objects.h"
#include "frontend/python/wrapped_call.h"

/* Else the method is left to mpi4py. */
static inline bool may_call_directly(void) {
    return known.array_type && the_interposer->observes && !the_interposer->has_tool;
}

/* Of Python's, but for our watchdog. */
bool is_only_thread(void);
/* Whether no other thread could want the GIL, or wait for it while it holds a lock of MPI's. */
bool may_keep_gil(void);

/* For a wrapped call. `arguments` has room for one more. A wait gives the GIL up once it lasts. */
static inline int call_with_gil_if(bool keeps_gil, mpi_function_id function, word *arguments) {
    arguments[ARITIES[function]] = mpi4py_bounds[0]; /* The caller. */
    PyThreadState *lender = keeps_gil ? NULL : PyEval_SaveThread();
    int error = the_interposer->handlers[function](function, arguments);
    take_back_gil(lender);
    return error;
}

static inline int call_directly(mpi_function_id function, word *arguments) {
    return call_with_gil_if(may_keep_gil(), function, arguments);
}

void raise_mpi_error(int code);

/* As `end_wrapped`, and it also raises MPI's error. */
static inline bool end_direct_calls(wrapped_call *call, int error) {
    if (!end_wrapped(call)) {
        return false;
    }
    if (error) {
        raise_mpi_error(error);
    }
    return !error;
}

/* It only declines. */
static inline bool read_status(PyObject *given, word *status) {
    *status = given == Py_None ? ignored_status() : (word)(given + 1);
    return given == Py_None || PyObject_TypeCheck(given, known.status_type);
}

/* The watchdog calls it, since it is no reason to give the GIL up. */
PyObject *disregard_this_thread(PyObject *module, PyObject *none);
