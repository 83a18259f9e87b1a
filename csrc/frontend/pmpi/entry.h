/* The front end for MPI's C functions, which csrc/interpose hands to this library. The caller may
   or may not hold the GIL, and keeps it as it would in MPI's own call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* `interposer` is the address of `hccl_interposer`. Its calls come here from now on, and with
   `takes_collectives` we run its collectives. mpi4py's code lies within `bounds`. */
void hccl_take_mpi_calls(uintptr_t interposer, bool takes_collectives, const uintptr_t bounds[2]);
/* Whether the calls that MPI runs are observed. Returns whether they were. Turn it on only once the
   monitor runs, and on all ranks at the same point of the program. */
bool hccl_observe_calls(bool observes);

/* ---- From here on for C only ---- */

#include <Python.h>

#include "call/communicator.h"
#include "device/device.h"
#include "frontend/pmpi/fortran_callers.h"
#include "kernels/common.h"
#include "observe/threads.h"

/* A call as MPI was given it. */
typedef struct {
    mpi_function_id function;
    const word *arguments;
} mpi_call;

typedef struct {
    PyObject *const *each;
    Py_ssize_t count;
} python_arguments;

/* What this thread's Python code is in the middle of. */
typedef struct {
    int calls_for_mpi; /* While it is above 0, collectives and constructors are meant for MPI. */
    /* In one of mpi4py's methods that we have wrapped: where to leave an exception for it. */
    PyObject **exception;
    const char *method;   /* Its name. */
    bool has_left_a_send; /* It has failed, and MPI may still read what it was given. */
    python_arguments arguments; /* Of the method of mpi4py's that we have called, if any. */
} python_context;
extern _Thread_local python_context from_python;

/* Python's arrays may also name a stream for pinned memory. */
static inline hccl_device *device_of_buffer_at(word address) {
    return from_python.arguments.count ? device_reaching((void *)address)
                                       : device_holding((void *)address);
}

extern interposer *the_interposer;

static inline int pass_on(mpi_function_id function, const word *arguments) {
    return the_interposer->pass_on(function, arguments);
}

/* For a function whose arity is known. */
#define NEXT(function, ...) ((int (*)())the_interposer->next[function])(__VA_ARGS__)

/* MPI_STATUS_IGNORE and MPI_STATUSES_IGNORE: 1 in MPICH's family, else a null pointer. */
static inline word ignored_status(void) { return mpi.handle_bytes == sizeof(int); }

extern word mpi4py_bounds[2];
extern const char *const FUNCTION_NAMES[FUNCTION_COUNT];
/* Without "MPI_". It must be one of them. */
mpi_function_id function_named(const char *name);

static inline bool is_from_mpi4py(const mpi_call *call) {
    word caller = caller_in(call->function, call->arguments);
    return mpi4py_bounds[0] <= caller && caller < mpi4py_bounds[1];
}

static inline bool is_from_wrapped_method(const mpi_call *call) {
    return is_from_mpi4py(call) && from_python.exception;
}

/* As the program wrote it. */
static inline const char *name_of(const mpi_call *call) {
    return is_from_wrapped_method(call) ? from_python.method : FUNCTION_NAMES[call->function];
}

/* 0 for Python. */
static inline word programs_caller(const mpi_call *call) {
    word caller = is_from_mpi4py(call) ? 0 : caller_in(call->function, call->arguments);
    if (is_in_bindings(the_interposer, caller)) {
        caller = caller_of_bindings(the_interposer, caller, call->arguments);
    }
    return caller;
}

static inline observed_call enter_mpi_call(const mpi_call *call) {
    return enter_call(name_of(call), programs_caller(call));
}
