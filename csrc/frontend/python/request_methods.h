/* The waits, tests and starts of MPI.Request, for their usual arguments. All else goes to mpi4py's
   own. */
#pragma once

#include <Python.h>

/* Returns 0 for success. */
int add_request_methods(PyObject *module);
