/* Methods in C: the collectives of a Comm, and wrappers for those of mpi4py's own. */
#pragma once

#include <Python.h>

/* Returns 0 for success. */
int add_methods(PyObject *module);
