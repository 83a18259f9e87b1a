/* BoundCall: a call with its plan and buffers, to be run or launched any number of times. */
#pragma once

#include <Python.h>

/* Adds the type and the functions that make and launch it. Returns 0 for success. */
int add_bound_call(PyObject *module);
