/* BoundCall: a call with its plan and buffers, to be run or launched any number of times. */
#pragma once

#include "arguments.h"

/* Returns None where the entry declines. */
PyObject *bind_arguments(PyObject *route, hccl_collective collective, PyObject *const *given);
/* Queues it as a nonblocking call, and gives the handle of an MPI request that ends with it. */
bool launch_one(PyObject *bound, hccl_handle *request);

/* Adds the type and the functions that make and launch it. Returns 0 for success. */
int add_bound_call(PyObject *module);
