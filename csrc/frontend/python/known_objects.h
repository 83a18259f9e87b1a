/* The objects of NumPy and mpi4py that this front end knows. */
#pragma once

#include <Python.h>

#include "call/communicator.h"
#include "call/held_resources.h"
#include "frontend/python/entry.h"
#include "mpi/pmpi.h"

typedef struct {
    PyTypeObject *array_type, *buffer_type, *datatype_type, *op_type, *status_type, *integer_type;
    PyObject *request_types[2]; /* Nonblocking and persistent. */
    Py_ssize_t request_bytes;
    PyObject *in_place, *bottom, *mpi_exception;
    PyObject *describe_elements, *as_array, *viewed_memory; /* Of hccl_mpi/arguments. */
} known_objects;
extern known_objects known;

PyObject *learn_objects(PyObject *module, PyObject *objects);

/* As PyList_GET_ITEM reads it. The limited API would take a call for each item. */
typedef struct {
    PyVarObject base;
    PyObject **items;
} python_list;

static inline bool is_list(PyObject *object) {
    return PyList_CheckExact(object) || (!PyTuple_CheckExact(object) && PyList_Check(object));
}

static inline bool is_plain_sequence(PyObject *object) {
    return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

/* Of a list or a tuple; else -1. */
static inline Py_ssize_t sequence_size(PyObject *object) {
    bool is_sequence = is_plain_sequence(object) ||
                       (!Py_IS_TYPE(object, known.array_type) &&
                        PyType_FastSubclass(Py_TYPE(object), Py_TPFLAGS_LIST_SUBCLASS |
                                                                 Py_TPFLAGS_TUPLE_SUBCLASS));
    return is_sequence ? Py_SIZE(object) : -1;
}

/* Borrowed. None if Python code that ran meanwhile has shortened the list. */
static inline PyObject *item(PyObject *sequence, Py_ssize_t index) {
    return index >= Py_SIZE(sequence) ? Py_None
           : is_list(sequence)        ? ((python_list *)sequence)->items[index]
                                      : PyTuple_GetItem(sequence, index);
}

/* In an object of mpi4py's, as its C API lays that out. */
static inline hccl_handle handle_of(PyObject *object) { return read_handle(object + 1, 0); }
static inline void set_handle(PyObject *object, hccl_handle handle) {
    write_handle(object + 1, 0, handle);
}

/* mpi4py keeps a request's buffers in its last field, which copies share and waits clear. */
static inline PyObject **buffers_of(PyObject *request) {
    return (PyObject **)((char *)request + known.request_bytes) - 1;
}

/* Takes over the reference. */
static inline void replace_buffers(PyObject *request, PyObject *buffers) {
    PyObject *old = *buffers_of(request);
    *buffers_of(request) = buffers;
    Py_XDECREF(old);
}

/* Takes over the reference. */
static inline PyObject *hold_object(held_resources *held, PyObject *object) {
    return object ? hold(held, python.release_object, object) : NULL;
}

/* Elements as a datatype. Its size is 0 if they are not plain data, and its handle if MPI has none
   for them. */
typedef struct {
    hccl_datatype type;
    bool is_swapped;
    char name[40]; /* Empty where their code says it all. */
} element_type;

/* These return NULL with an exception set. What they give is valid until Python code runs. */
const element_type *describe_dtype(PyObject *dtype);
const element_type *describe_code(type_notation written_in, const char *code);
const element_type *describe_dlpack(int code, int bits);
