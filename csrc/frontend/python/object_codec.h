/* Turns objects into headers and payloads, and back. NULL means that an exception is set. */
#pragma once

#include <Python.h>
#include <stdbool.h>

#include "frontend/python/object_header.h"

/* (np.float64, np.int64, np.empty, the dtypes of plain arrays, a function for an array's bytes) */
PyObject *learn_serialization(PyObject *module, PyObject *args);

/* Fills in a cleared header, and returns the payload. Of a reduction's operands, every rank must
   see which are numbers, and an array is always a payload. */
PyObject *write_object(PyObject *object, bool is_operand, hccl_object_header *it);
/* The object shares no memory with the payload. */
PyObject *read_object(const hccl_object_header *it, PyObject *payload);
/* For an array's header: one of that kind, whose elements are not set. */
PyObject *new_array(const hccl_object_header *it);
