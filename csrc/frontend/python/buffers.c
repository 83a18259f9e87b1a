#include "frontend/python/buffers.h"

#include <string.h>

bool is_in_place(PyObject *specification) {
    PyObject *first = sequence_size(specification) > 0 ? item(specification, 0) : specification;
    return first == known.in_place || specification == Py_None;
}

static PyObject *unless_none(PyObject *object) { return object == Py_None ? NULL : object; }

static bool names_a_type(PyObject *object) {
    return PyObject_TypeCheck(object, known.datatype_type) || PyUnicode_Check(object);
}

/* Reads what follows the memory in [memory, counts, displacements, datatype] or a shorter form. */
static bool split(PyObject *list, bool is_typed, user_buffer *buffer) {
    Py_ssize_t size = Py_SIZE(list);
    if (size < 2 || size > 4) {
        return false;
    }
    PyObject *counts = item(list, 1), *displacements = size == 4 ? item(list, 2) : NULL;
    if (size > 2 || is_typed || names_a_type(counts)) {
        buffer->datatypes = unless_none(item(list, size - 1));
        counts = size > 2 ? counts : NULL;
    }
    if (size < 4 && counts && (is_typed || PyTuple_Check(counts))) {
        if (sequence_size(counts) != 2) {
            return false;
        }
        displacements = item(counts, 1);
        counts = item(counts, 0);
    }
    buffer->counts = unless_none(counts);
    buffer->displacements = unless_none(displacements);
    return true;
}

bool read_buffer(PyObject *specification, bool writable, user_buffer *buffer,
                 held_resources *held) {
    buffer->counts = buffer->displacements = buffer->datatypes = NULL;
    if (sequence_size(specification) >= 0) {
        if (!split(specification, false, buffer)) {
            return false;
        }
        specification = item(specification, 0);
    }
    return read_memory(specification, writable, &buffer->memory, &buffer->type, held) &&
           (buffer->datatypes ? describe_datatype(buffer->datatypes, &buffer->type, held)
                              : buffer->type.size > 0);
}

bool read_typed_buffer(PyObject *specification, bool writable, user_buffer *buffer,
                       held_resources *held) {
    return sequence_size(specification) >= 0 && split(specification, true, buffer) &&
           buffer->datatypes &&
           read_memory(item(specification, 0), writable, &buffer->memory, &buffer->type, held) &&
           describe_format("B", &buffer->type);
}

static bool is_moderate(int64_t value) { return -LARGEST_NUMBER < value && value < LARGEST_NUMBER; }

bool read_integer(PyObject *object, int64_t *value) {
    if (!object || !(PyLong_CheckExact(object) || (PyIndex_Check(object) && !as_array(object)))) {
        return false;
    }
    *value = PyLong_AsLongLong(object);
    return is_moderate(*value) && (*value != -1 || !PyErr_Occurred());
}

static bool read_integer_array(const numpy_array *array, int count, int64_t *values) {
    hccl_datatype type;
    if (!array || array->dimension_count != 1 || array->dimensions[0] != count ||
        !describe_dtype(array->dtype, &type)) {
        return false;
    }
    for (int i = 0; i < count; i++) {
        const char *at = array->data + i * array->strides[0];
        int32_t narrow;
        if (type.element == HCCL_INT32 || type.element == HCCL_UINT32) {
            memcpy(&narrow, at, sizeof narrow);
            values[i] = narrow;
        } else if (type.element == HCCL_INT64 || type.element == HCCL_UINT64) {
            memcpy(&values[i], at, sizeof *values);
        } else {
            return false;
        }
        if (!is_moderate(values[i]) || (values[i] < 0 && type.element >= HCCL_UINT8)) {
            return false;
        }
    }
    return true;
}

bool read_integers(PyObject *object, int count, int64_t *values) {
    if (sequence_size(object) != count) {
        return read_integer_array(as_array(object), count, values);
    }
    for (int i = 0; i < count; i++) {
        if (!read_integer(item(object, i), &values[i])) {
            return false;
        }
    }
    return true;
}
