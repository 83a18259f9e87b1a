#include "frontend/python/message_spec.h"

#include "frontend/python/buffer_spec.h"

/* The start of NumPy's dtype object, which is the same in NumPy 1 and 2. */
typedef struct {
    PyObject base;
    PyTypeObject *scalar_type;
    char kind, code, byte_order, flags;
    int number;
} numpy_dtype;

enum { BUILT_IN_TYPES = 24 };
enum { ALIGNED = 0x100 }; /* Among an array's flags. */

typedef struct {
    int64_t size; /* 0 if it is left to mpi4py. */
    hccl_handle datatype;
} number_type;

static number_type number_types[BUILT_IN_TYPES];

bool learn_number_types(PyObject *rows) {
    for (Py_ssize_t i = 0; i < Py_SIZE(rows); i++) {
        unsigned number;
        number_type type;
        if (!PyArg_ParseTuple(PyTuple_GetItem(rows, i), "Ilk", &number, &type.size,
                              &type.datatype)) {
            return false;
        }
        if (number < BUILT_IN_TYPES) {
            number_types[number] = type;
        }
    }
    return true;
}

/* ---- Numbers ---- */

static bool read_int(PyObject *object, int least, word *value) {
    long number = PyLong_AsLong(object);
    if (number == -1 && PyErr_Occurred()) {
        PyErr_Clear();
        return false;
    }
    *value = number;
    return least <= number && number <= INT_MAX;
}

/* mpi4py also takes what `int` would round. */
static bool read_rank_or_tag(PyObject *given, word *value) {
    if (PyLong_CheckExact(given) || !PyType_GetSlot(Py_TYPE(given), Py_nb_int)) {
        return read_int(given, INT_MIN, value);
    }
    PyObject *number = PyNumber_Long(given);
    bool is_read = number && read_int(number, INT_MIN, value);
    Py_XDECREF(number);
    PyErr_Clear();
    return is_read;
}

bool read_envelope(PyObject *peer, PyObject *tag, message_half *half) {
    return read_rank_or_tag(peer, &half->peer) && read_rank_or_tag(tag, &half->tag);
}

/* ---- Arrays ---- */

/* A subclass may export other memory, or have a stream. */
static bool is_array(PyObject *object) {
    return Py_IS_TYPE(object, known.array_type) ||
           (as_array(object) && PyType_GetSlot(Py_TYPE(object), Py_bf_getbuffer) ==
                                    PyType_GetSlot(known.array_type, Py_bf_getbuffer) &&
            !is_array_with_stream(object));
}

/* NumPy's topmost flag asks for a warning on a write. */
static const number_type *type_of_plain(const numpy_array *array, bool is_written) {
    const numpy_dtype *dtype = (numpy_dtype *)array->dtype;
    int needed = ALIGNED | (is_written ? WRITABLE : 0);
    bool is_plain = (array->flags & needed) == needed && array->flags & (C_ORDER | FORTRAN_ORDER) &&
                    array->flags > 0 && (unsigned)dtype->number < BUILT_IN_TYPES &&
                    (dtype->byte_order == '=' || dtype->byte_order == '|');
    return is_plain && number_types[dtype->number].size ? &number_types[dtype->number] : NULL;
}

static bool read_whole(PyObject *object, bool is_written, message_half *half, int64_t *item_bytes) {
    const numpy_array *array = (numpy_array *)object;
    const number_type *type = type_of_plain(array, is_written);
    if (type) {
        half->address = (word)array->data;
        half->count = element_count(array);
        half->datatype = type->datatype;
        *item_bytes = type->size;
    }
    return type;
}

/* ---- Lists ---- */

/* Each is None if it is not given. */
typedef struct {
    PyObject *count, *displacement, *datatype;
} spec_parts;

static bool is_datatype(PyObject *object) {
    return PyObject_TypeCheck(object, known.datatype_type);
}

static spec_parts split(PyObject *list) {
    Py_ssize_t size = Py_SIZE(list);
    PyObject *second = item(list, 1);
    return size > 2
               ? (spec_parts){second, size == 4 ? item(list, 2) : Py_None, item(list, size - 1)}
           : is_datatype(second) ? (spec_parts){Py_None, Py_None, second}
                                 : (spec_parts){second, Py_None, Py_None};
}

/* Only numbers that run no Python code, which could change the list. */
static bool read_size(PyObject *given, word *size) {
    return given == Py_None ||
           ((PyLong_Check(given) || PyObject_TypeCheck(given, known.integer_type)) &&
            read_int(given, 0, size));
}

static bool read_list(PyObject *list, PyObject *array, bool is_written, message_half *half) {
    spec_parts parts = split(list);
    int64_t extent;
    word displacement = 0;
    if (!read_whole(array, is_written, half, &extent)) {
        return false;
    }
    int64_t bytes = half->count * extent;
    if (!read_size(parts.count, &half->count) || !read_size(parts.displacement, &displacement) ||
        (parts.datatype != Py_None && !is_datatype(parts.datatype))) {
        return false;
    }
    bool is_retyped = parts.datatype != Py_None && handle_of(parts.datatype) != half->datatype;
    if (is_retyped) {
        half->datatype = handle_of(parts.datatype);
    }
    if (!displacement && (parts.count != Py_None || !is_retyped)) {
        return true;
    }
    if (is_retyped && (half->datatype == hccl_constants.null_datatype ||
                       PMPI(Type_get_extent_x, half->datatype, &(int64_t){0}, &extent) ||
                       extent <= 0 || extent > INT_MAX)) {
        return false;
    }
    half->address += displacement * extent;
    bytes -= displacement * extent;
    if (parts.count == Py_None) {
        half->count = bytes / extent;
    }
    return bytes >= 0 && (parts.count != Py_None || bytes % extent == 0);
}

PyObject *read_message(PyObject *specification, bool is_written, message_half *half) {
    if ((int)half->peer == mpi.proc_null) {
        half->address = half->count = 0;
        half->datatype = mpi.byte;
        return Py_NewRef(Py_None);
    }
    PyObject *array = specification;
    bool is_read;
    if (PyList_CheckExact(specification) || PyTuple_CheckExact(specification)) {
        array = item(specification, 0);
        is_read = Py_SIZE(specification) >= 2 && Py_SIZE(specification) <= 4 && is_array(array) &&
                  read_list(specification, array, is_written, half);
    } else {
        is_read = is_array(array) && read_whole(array, is_written, half, &(int64_t){0});
    }
    return is_read ? Py_NewRef(array) : NULL;
}
