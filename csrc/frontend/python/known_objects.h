/* The objects of NumPy and mpi4py that the reader knows. Needs the GIL. */
#pragma once

#include "engine/engine.h"
#include "frontend/python/entry.h"
#include "frontend/python/held.h"

typedef struct {
    PyTypeObject *array_type, *buffer_type, *datatype_type, *op_type;
    PyObject *in_place, *bottom, *null_datatype;
    PyObject *kernel_ops, *refused_ops; /* Tuples. */
    PyObject *describe_in_python;
    int handle_bytes;
    bool accepts_mixed_order; /* Python has warned of it. */
} known_objects;
extern known_objects known;

/* In an object of mpi4py's, as its C API lays that out. */
static inline void *handle_address(PyObject *object) { return object + 1; }
hccl_handle handle_of(PyObject *object);
void set_handle(PyObject *object, hccl_handle handle);

/* These describe elements as a datatype, whose handle is 0 if MPI has none for them. They return
   false, perhaps with an exception set, for what only Python reads. */
bool describe_dtype(PyObject *dtype, hccl_datatype *type);
bool describe_format(const char *format, hccl_datatype *type);
bool describe_dlpack(int code, int bits, hccl_datatype *type);
/* An MPI.Datatype or a type code. */
bool describe_datatype(PyObject *given, hccl_datatype *type, held_resources *held);

const hccl_datatype *hold_datatype(held_resources *held, hccl_handle handle);

/* NULL stands for MPI.SUM. Returns HCCL_NO_OP for what does not reduce. */
int read_op(PyObject *object);

/* Returns 0 for success. */
int add_known_objects(PyObject *module);
