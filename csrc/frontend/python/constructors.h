/* The methods that make communicators. In the usual case they run no Python. */
#pragma once

#include <Python.h>

/* Returns 0 for success. */
int add_constructors(PyObject *module);
