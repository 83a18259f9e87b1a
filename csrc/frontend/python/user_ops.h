/* Users' ops. Needs the GIL. */
#pragma once

#include "frontend/python/known_objects.h"

/* Sets how the call applies `op`, and holds what that needs. */
bool hold_op(PyObject *op, hccl_arguments *arguments, held_resources *held);

/* Whether this MPI holds its global lock while an op runs. */
bool mpi_locks_in_ops(void);

PyObject *learn_ops(PyObject *module, PyObject *args);
