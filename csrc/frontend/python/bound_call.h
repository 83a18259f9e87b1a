/* BoundCall: a call with its plan and buffers, to be run or launched any number of times. */
#pragma once

#include "frontend/python/launch.h"

/* Returns None where the reader declines. */
PyObject *bind_arguments(session *session, const given_call *given);
prepared_call *prepared_in(PyObject *bound);
/* Queues it as a nonblocking call. With `request`, gives the handle of an MPI request that ends
   with it. */
bool launch_one(PyObject *bound, hccl_handle *request);

/* Adds the type and the functions that make and launch it. Returns 0 for success. */
int add_bound_call(PyObject *module);
