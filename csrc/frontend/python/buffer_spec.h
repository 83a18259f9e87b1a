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
