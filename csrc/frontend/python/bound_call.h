/* BoundCall: a request as a Python object, to be run or launched any number of times. */
#pragma once

#include "frontend/python/calls.h"

/* With an empty request on the session's communicator. */
PyObject *new_bound_call(PyObject *session);
request *request_in(PyObject *bound);
/* Waits without the GIL. Gives None, or raises the call's error. */
PyObject *await_result(request *it);
bool keep_with_request(PyObject *request, PyObject *object);
/* An MPI.Request or MPI.Prequest for one that has a handle. It keeps the call alive. */
PyObject *as_mpi4py_request(PyObject *bound);

/* Adds the type and the functions that make and launch it. Returns 0 for success. */
int add_bound_call(PyObject *module);
