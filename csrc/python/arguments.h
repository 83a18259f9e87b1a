/* Reads the common forms of mpi4py's arguments. It never raises: whatever is unusual or wrong is
   declined, and hccl_mpi/arguments then takes it with full checks. Needs the GIL. */
#pragma once

#include <Python.h>

#include "runtime.h"

enum { SEND, RECEIVE, COUNTS, OP, ROOT, PARAMETER_COUNT };

/* What must live as long as the call. */
typedef struct {
    PyObject *arrays[2];
    Py_buffer views[2];
    int array_count, view_count;
    int64_t *tables;
} held_buffers;

/* Takes (ndarray, IN_PLACE, ops, dtypes, datatypes, formats); see hccl_mpi/runtime/entry.py. */
PyObject *learn_vocabulary(PyObject *module, PyObject *vocabulary);

/* `given` has NULL for what was left out. After success, `held` must be released. */
bool read_arguments(const hccl_comm *comm, hccl_collective collective, PyObject *const *given,
                    hccl_arguments *arguments, bool *in_place, held_buffers *held);
void release_buffers(held_buffers *held);
