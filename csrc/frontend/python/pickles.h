/* The pickles of lower-case calls, byte for byte as `MPI.pickle` would make them. */
#pragma once

#include <Python.h>
#include <stdbool.h>

/* (MPI.pickle, pickle.dumps, pickle.loads) */
PyObject *learn_pickles(PyObject *module, PyObject *args);

/* Gives whatever the program's own function returns, which should be bytes. */
PyObject *dump_pickle(PyObject *object);

/* Else it is a function of the program's, which may count on getting an MPI.buffer. */
bool loads_as_usual(void);
/* Whether the program has replaced neither function. */
bool pickles_as_usual(void);
PyObject *load_pickle(PyObject *bytes);
