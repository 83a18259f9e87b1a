/* Calls that MPI runs. Each is counted in its communicator's `_handed_to_mpi`. Needs the GIL. */
#pragma once

#include <Python.h>

/* Calls `method`, whose first argument is the communicator. */
PyObject *call_counted(PyObject *method, PyObject *reason, PyObject *args, PyObject *keywords);

/* Adds the type CountedMethod(method, reason). Returns 0 for success. */
int add_fallback(PyObject *module);
