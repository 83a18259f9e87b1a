/* Reads one of mpi4py's buffer specifications, such as [array, counts, displacements, datatype]. */
#pragma once

#include "call/checker.h"
#include "frontend/python/user_memory.h"

/* `shared_counts` are Reduce_scatter's, which has them as an argument; or NULL. */
bool read_buffer_spec(PyObject *specification, const buffer_form *form, PyObject *shared_counts,
                      call_buffer *buffer, held_resources *held);
bool is_in_place(PyObject *specification);

/* Numbers beyond LARGEST_NUMBER read as that. It only declines, perhaps with an exception set. */
bool read_integer(PyObject *object, int64_t *value);

/* Of a list or a tuple; else -1. */
static inline Py_ssize_t sequence_size(PyObject *object) {
    return PyList_Check(object) || PyTuple_Check(object) ? Py_SIZE(object) : -1;
}

/* Borrowed. None if Python code that ran meanwhile has shortened the list. */
static inline PyObject *item(PyObject *sequence, Py_ssize_t index) {
    return index >= Py_SIZE(sequence) ? Py_None
           : PyList_Check(sequence)   ? PyList_GetItem(sequence, index)
                                      : PyTuple_GetItem(sequence, index);
}
