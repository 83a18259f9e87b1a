#include "frontend/python/known_objects.h"

#include "to_python/streams.h"

#include <stdio.h>

known_objects known;

PyObject *learn_objects(PyObject *Py_UNUSED(module), PyObject *objects) {
    if (!PyArg_ParseTuple(
            objects, "OOOOOOOOnOOOOOOOO", &known.array_type, &known.buffer_type,
            &known.datatype_type, &known.op_type, &known.status_type, &known.integer_type,
            &known.request_types[0], &known.request_types[1], &known.request_bytes, &known.in_place,
            &known.bottom, &known.mpi_exception, &known.describe_elements, &known.as_array,
            &known.viewed_memory, &cuda_arrays.arrays_at, &cuda_arrays.stream_of)) {
        return NULL;
    }
    Py_INCREF(objects); /* It owns everything above, for good. */
    Py_RETURN_NONE;
}

/* ---- Elements, as Python has described them lately ---- */

enum { NOTATION_BITS = 2, LONGEST_CODE = 7, MOST_DESCRIPTIONS = 64 };

static struct {
    uint64_t keys[MOST_DESCRIPTIONS];
    PyObject *names[MOST_DESCRIPTIONS]; /* They keep a dtype's address from being reused. */
    element_type types[MOST_DESCRIPTIONS];
    unsigned count;
} recent;

static const element_type *recall(uint64_t key) {
    for (unsigned i = 0; i < MOST_DESCRIPTIONS && i < recent.count; i++) {
        if (recent.keys[i] == key) {
            return &recent.types[i];
        }
    }
    return NULL;
}

/* Takes over the reference to `name`. */
static const element_type *learn(uint64_t key, PyObject *name) {
    int written_in = key & ((1 << NOTATION_BITS) - 1), is_swapped;
    PyObject *row =
        name ? PyObject_CallFunction(known.describe_elements, "iO", written_in, name) : NULL;
    hccl_datatype type = {.one_run = true, .predefined = true, .pair_value = HCCL_NOT_A_PAIR};
    const char *text;
    element_type *oldest = NULL;
    if (row && PyArg_ParseTuple(row, "lbbkps", &type.size, &type.element, &type.element_bytes,
                                &type.handle, &is_swapped, &text)) {
        unsigned slot = recent.count++ % MOST_DESCRIPTIONS;
        PyObject *forgotten = recent.names[slot];
        type.extent = type.true_end = type.size;
        *(oldest = &recent.types[slot]) = (element_type){type, is_swapped, ""};
        snprintf(oldest->name, sizeof oldest->name, "%s", text);
        recent.keys[slot] = key;
        recent.names[slot] = name;
        name = forgotten;
    }
    Py_XDECREF(row);
    Py_XDECREF(name);
    return oldest;
}

const element_type *describe_dtype(PyObject *dtype) {
    uint64_t key = (uintptr_t)dtype | NUMPY_DTYPE;
    return recall(key) ?: learn(key, Py_NewRef(dtype));
}

const element_type *describe_code(type_notation written_in, const char *code) {
    static const element_type UNKNOWN;
    uint64_t letters = 0;
    for (int i = 0; code[i]; i++) {
        if (i == LONGEST_CODE) {
            return &UNKNOWN;
        }
        letters = letters << 8 | (uint8_t)code[i];
    }
    uint64_t key = letters << NOTATION_BITS | written_in;
    return recall(key) ?: learn(key, PyUnicode_FromString(code));
}

const element_type *describe_dlpack(int code, int bits) {
    uint64_t key = (code << 8 | bits) << NOTATION_BITS | DLPACK_TYPE;
    return recall(key) ?: learn(key, Py_BuildValue("ii", code, bits));
}
