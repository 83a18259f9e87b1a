/* Users' ops, as Python objects. */
#pragma once

#include "frontend/python/known_objects.h"

/* Sets how the call applies `op`, and holds what that needs. */
bool hold_python_op(PyObject *op, hccl_arguments *arguments, held_resources *held);

/* Whether a Python op exists, on an MPI that holds a lock while one runs. Needs no GIL. */
bool ops_may_hold_lock(void);

PyObject *learn_ops(PyObject *module, PyObject *args);
