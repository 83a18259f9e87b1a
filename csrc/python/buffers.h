/* Reads one of mpi4py's buffer specifications, or declines. Needs the GIL. */
#pragma once

#include "arguments.h"

typedef struct {
    char *address;
    int64_t bytes;
    int dtype, element_shift;
    bool fortran_order;
    PyObject *counts, *displacements; /* Borrowed; NULL if not given. */
} user_buffer;

/* `buffer` must start out as zeros. */
bool read_buffer(PyObject *specification, bool writable, user_buffer *buffer, held_buffers *held);
bool read_integer(PyObject *object, int64_t *value);
/* Reads `count` integers that are not negative, from a list, a tuple or an array. */
bool read_integers(PyObject *object, int count, int64_t *values);
bool is_in_place(PyObject *object);
/* Returns HCCL_OP_COUNT for an op that has no kernels. */
hccl_op read_op(PyObject *object);
