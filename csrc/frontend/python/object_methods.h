/* The steps that every lower-case collective takes. hccl_mpi/api/objects has the rest. */
#pragma once

#include <Python.h>

/* Returns 0 for success. */
int add_object_methods(PyObject *module);
