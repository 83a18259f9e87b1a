/* Finds the memory behind a Python object. Like all readers here, it returns false after refusing
   the call or with an exception set. */
#pragma once

#include "call/buffer.h"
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
    return PyObject_TypeCheck(object, known.array_type) ? (numpy_array *)object : NULL;
}

/* `hccl_has_device_driver`, for a caller that has the GIL. */
bool look_for_device_driver(void);
static inline bool may_be_device_memory(void) {
    return host_has_devices && (device_driver || look_for_device_driver());
}

/* Numba's managed and mapped arrays are NumPy's too, but a stream may have work for them. Of their
   views, only the class has the interface. */
static inline bool is_array_with_stream(PyObject *array) {
    return !Py_IS_TYPE(array, known.array_type) && may_be_device_memory() &&
           (PyObject_HasAttrString((PyObject *)Py_TYPE(array), "__cuda_array_interface__") ||
            PyObject_HasAttrString(array, "__cuda_array_interface__"));
}

static inline int64_t element_count(const numpy_array *array) {
    int64_t count = 1;
    for (int i = 0; i < array->dimension_count; i++) {
        count *= array->dimensions[i];
    }
    return count;
}

/* Through the buffer protocol, with its flags. NULL if the object declines. */
const Py_buffer *hold_view(PyObject *object, int wanted, held_resources *held);

/* Sets the buffer's `memory`, and its `elements`, whose size is 0 if they have no known type. */
bool read_memory(PyObject *object, bool writable, call_buffer *buffer, held_resources *held);

/* As `refuse`, in the format of PyUnicode_FromFormat. */
bool refuse_object(hccl_error_kind kind, const char *format, ...) __attribute__((cold));
