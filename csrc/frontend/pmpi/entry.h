/* The front end for MPI's C functions, which csrc/interpose hands to this library. The caller may
   or may not hold the GIL, and keeps it as it would in MPI's own call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* `interposer` is the address of `hccl_interposer`. Its waits, tests and starts come here from now
   on, and with `takes_collectives` its other calls too. mpi4py's code lies within `bounds`. */
void hccl_take_mpi_calls(uintptr_t interposer, bool takes_collectives, const uintptr_t bounds[2]);

/* ---- From here on for C only ---- */

#include <Python.h>

#include "call/communicator.h"
#include "interpose/interposer.h"

/* A call as MPI was given it. */
typedef struct {
    mpi_function_id function;
    const word *arguments;
} mpi_call;

/* What this thread's Python code is in the middle of. */
typedef struct {
    int calls_for_mpi; /* While it is above 0, collectives and constructors are meant for MPI. */
    /* In one of mpi4py's methods that we have wrapped: where to leave an exception for it. */
    PyObject **exception;
} python_context;
extern _Thread_local python_context from_python;

extern interposer *the_interposer;

static inline int pass_on(mpi_function_id function, const word *arguments) {
    return the_interposer->pass_on(function, arguments);
}

bool is_from_mpi4py(const mpi_call *call);

static inline bool is_from_wrapped_method(const mpi_call *call) {
    return from_python.exception && is_from_mpi4py(call);
}
