/* Finds the memory behind a Python object. Needs the GIL. Like all of the reader, it declines by
   returning false, perhaps with an exception set. */
#pragma once

#include "call/call_buffer.h"
#include "frontend/python/known_objects.h"

/* The start of NumPy's array object. Compiled extensions rely on it, so it is the same in
   NumPy 1 and 2; reading it is several times quicker than the buffer protocol. */
typedef struct {
    PyObject base;
    char *data;
    int dimension_count;
    Py_ssize_t *dimensions, *strides;
    PyObject *owner, *dtype;
    int flags;
} numpy_array;

enum { C_ORDER = 0x1, FORTRAN_ORDER = 0x2, WRITABLE = 0x400 }; /* Among its flags. */

static inline const numpy_array *as_array(PyObject *object) {
    return object && PyObject_TypeCheck(object, known.array_type) ? (numpy_array *)object : NULL;
}

typedef struct {
    PyObject *owner; /* NULL for MPI.BOTTOM. */
    char *address;
    int64_t bytes;            /* Without the gaps. */
    const hccl_layout *array; /* Of an array with gaps. */
    bool is_on_device;        /* Set when it declines for that reason. */
} user_memory;

/* The size of `elements` is 0 if they have no known type. */
bool read_memory(PyObject *object, bool writable, user_memory *memory, hccl_datatype *elements,
                 held_resources *held);

/* Whether the offsets lie in the memory. A view often only marks where a derived datatype starts,
   so with `beyond_view` the array that it views counts too. */
bool may_reach(const user_memory *memory, byte_range offsets, bool beyond_view);
/* The addresses between which the data at those offsets lies. */
byte_range addresses_of(const user_memory *memory, byte_range offsets);
/* Whether they are arrays of one shape, and only one of them is in Fortran order. */
bool differ_in_order(const user_memory *one, const user_memory *other);

int add_memory_names(void);
