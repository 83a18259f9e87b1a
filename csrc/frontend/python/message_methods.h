/* The sends and receives of MPI.Comm, for their usual arguments. All else goes to mpi4py's own. */
#pragma once

#include <Python.h>

/* Returns 0 for success. */
int add_message_methods(PyObject *module);
