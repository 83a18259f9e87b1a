/* Reads one of mpi4py's buffer specifications, or declines. Needs the GIL. */
#pragma once

#include "frontend/python/user_memory.h"

typedef struct {
    user_memory memory;
    hccl_datatype type; /* What one count stands for; bytes where each block has its own. */
    PyObject *counts, *displacements, *datatypes; /* Borrowed; NULL if not given. */
} user_buffer;

bool read_buffer(PyObject *specification, bool writable, user_buffer *buffer, held_resources *held);
/* The form of Alltoallw. */
bool read_typed_buffer(PyObject *specification, bool writable, user_buffer *buffer,
                       held_resources *held);
bool is_in_place(PyObject *specification);

/* Of a list or a tuple; else -1. */
static inline Py_ssize_t sequence_size(PyObject *object) {
    return PyList_Check(object) || PyTuple_Check(object) ? Py_SIZE(object) : -1;
}

/* Borrowed. NULL if Python code that ran meanwhile has shortened the list. */
static inline PyObject *item(PyObject *sequence, Py_ssize_t index) {
    return PyList_Check(sequence) ? PyList_GetItem(sequence, index)
                                  : PyTuple_GetItem(sequence, index);
}

bool read_integer(PyObject *object, int64_t *value);
/* From a list, a tuple or an array. */
bool read_integers(PyObject *object, int count, int64_t *values);
