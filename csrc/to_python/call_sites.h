/* Finds the Python line that makes a call, for the profile and the trace. */
#pragma once

#include <Python.h>

/* Returns 0 for success. */
int add_call_sites(PyObject *module);
