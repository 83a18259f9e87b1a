#include "buffers.h"

#include <string.h>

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

enum { C_ORDER = 0x1, FORTRAN_ORDER = 0x2, WRITABLE = 0x400 };

enum { MOST_KINDS = 64 };

typedef struct {
    PyObject *name;
    int dtype, element_shift;
} element_kind;

typedef struct {
    element_kind kinds[MOST_KINDS];
    int count;
} kind_table;

static const element_kind RAW_BYTES = {.dtype = HCCL_UINT8};

static PyTypeObject *array_type;
static PyObject *in_place, *ops[HCCL_OP_COUNT];
static kind_table dtypes, datatypes, formats;

static bool learn_kinds(PyObject *rows, kind_table *table) {
    for (table->count = 0; table->count < smaller(PyList_Size(rows), MOST_KINDS); table->count++) {
        element_kind *kind = &table->kinds[table->count];
        if (!PyArg_ParseTuple(PyList_GetItem(rows, table->count), "Oii", &kind->name, &kind->dtype,
                              &kind->element_shift)) {
            return false;
        }
    }
    return true;
}

PyObject *learn_vocabulary(PyObject *Py_UNUSED(module), PyObject *vocabulary) {
    PyObject *op_list, *dtype_rows, *datatype_rows, *format_rows;
    if (!PyArg_ParseTuple(vocabulary, "OOOOOO", &array_type, &in_place, &op_list, &dtype_rows,
                          &datatype_rows, &format_rows) ||
        !learn_kinds(dtype_rows, &dtypes) || !learn_kinds(datatype_rows, &datatypes) ||
        !learn_kinds(format_rows, &formats)) {
        return NULL;
    }
    for (int op = 0; op < HCCL_OP_COUNT; op++) {
        ops[op] = PyList_GetItem(op_list, op);
    }
    Py_INCREF(vocabulary); /* It owns everything above, for good. */
    Py_RETURN_NONE;
}

static const element_kind *find_kind(const kind_table *table, const PyObject *name) {
    for (int i = 0; i < table->count; i++) {
        if (table->kinds[i].name == name) {
            return &table->kinds[i];
        }
    }
    return NULL;
}

static const element_kind *find_format(const char *format) {
    if (!format || (format[0] == 'B' && !format[1])) {
        return &RAW_BYTES;
    }
    for (int i = 0; i < formats.count; i++) {
        if (!strcmp(PyBytes_AsString(formats.kinds[i].name), format)) {
            return &formats.kinds[i];
        }
    }
    return NULL;
}

bool is_in_place(PyObject *object) { return object == in_place || object == Py_None; }

hccl_op read_op(PyObject *object) {
    hccl_op op = HCCL_SUM;
    while (object && op < HCCL_OP_COUNT && ops[op] != object) {
        op++;
    }
    return op;
}

static int64_t element_count(const numpy_array *array) {
    int64_t count = 1;
    for (int i = 0; i < array->dimension_count; i++) {
        count *= array->dimensions[i];
    }
    return count;
}

static const element_kind *array_kind(PyObject *object) {
    return Py_IS_TYPE(object, array_type) ? find_kind(&dtypes, ((numpy_array *)object)->dtype)
                                          : NULL;
}

/* These two return the kind of the elements, or NULL. */
static const element_kind *read_memory(PyObject *object, bool writable, user_buffer *buffer,
                                       held_buffers *held) {
    const element_kind *kind = array_kind(object);
    if (kind) {
        const numpy_array *array = (numpy_array *)object;
        if (!(array->flags & (C_ORDER | FORTRAN_ORDER)) ||
            (writable && !(array->flags & WRITABLE))) {
            return NULL;
        }
        buffer->address = array->data;
        buffer->bytes = element_count(array) << kind->element_shift;
        buffer->fortran_order = !(array->flags & C_ORDER);
        held->arrays[held->array_count++] = Py_NewRef(object);
        return kind;
    }
    if (PyBytes_CheckExact(object) && !writable) {
        buffer->address = PyBytes_AsString(object);
        buffer->bytes = Py_SIZE(object);
        held->arrays[held->array_count++] = Py_NewRef(object);
        return &RAW_BYTES;
    }
    Py_buffer *view = &held->views[held->view_count];
    int wanted = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (writable ? PyBUF_WRITABLE : 0);
    if (!PyObject_CheckBuffer(object) || PyObject_GetBuffer(object, view, wanted)) {
        PyErr_Clear();
        return NULL;
    }
    held->view_count++;
    buffer->address = view->buf;
    buffer->bytes = view->len;
    return find_format(view->format);
}

static Py_ssize_t sequence_size(PyObject *object) {
    return PyList_CheckExact(object) || PyTuple_CheckExact(object) ? Py_SIZE(object) : -1;
}

static PyObject *item(PyObject *sequence, Py_ssize_t index) {
    return PyList_CheckExact(sequence) ? PyList_GetItem(sequence, index)
                                       : PyTuple_GetItem(sequence, index);
}

static const element_kind *read_list(PyObject *list, bool writable, user_buffer *buffer,
                                     held_buffers *held) {
    Py_ssize_t size = Py_SIZE(list);
    if (size < 2 || size > 4) {
        return NULL;
    }
    const element_kind *named = find_kind(&datatypes, item(list, size - 1));
    if (!named && size > 2) {
        return NULL;
    }
    if (!named || size > 2) {
        buffer->counts = item(list, 1);
    }
    if (size == 4) {
        buffer->displacements = item(list, 2);
    } else if (buffer->counts && PyTuple_Check(buffer->counts)) {
        if (PyTuple_Size(buffer->counts) != 2) {
            return NULL;
        }
        buffer->displacements = PyTuple_GetItem(buffer->counts, 1);
        buffer->counts = PyTuple_GetItem(buffer->counts, 0);
    }
    buffer->counts = buffer->counts == Py_None ? NULL : buffer->counts;
    buffer->displacements = buffer->displacements == Py_None ? NULL : buffer->displacements;
    const element_kind *own = read_memory(item(list, 0), writable, buffer, held);
    return own && named ? named : own;
}

bool read_buffer(PyObject *specification, bool writable, user_buffer *buffer, held_buffers *held) {
    const element_kind *kind = sequence_size(specification) < 0
                                   ? read_memory(specification, writable, buffer, held)
                                   : read_list(specification, writable, buffer, held);
    if (kind) {
        buffer->dtype = kind->dtype;
        buffer->element_shift = kind->element_shift;
    }
    return kind;
}

/* Small enough that no sum or product of the entry overflows. */
static const int64_t LARGEST_INTEGER = INT64_C(1) << 38;

bool read_integer(PyObject *object, int64_t *value) {
    *value = PyIndex_Check(object) ? PyLong_AsLongLong(object) : -1;
    if (*value < 0) {
        PyErr_Clear();
    }
    return *value >= 0 && *value <= LARGEST_INTEGER;
}

static bool read_integer_array(PyObject *object, int count, int64_t *values) {
    const element_kind *kind = array_kind(object);
    const numpy_array *array = (numpy_array *)object;
    if (!kind || (kind->dtype != HCCL_INT32 && kind->dtype != HCCL_INT64) ||
        array->dimension_count != 1 || array->dimensions[0] != count) {
        return false;
    }
    for (int i = 0; i < count; i++) {
        int32_t narrow;
        if (kind->dtype == HCCL_INT32) {
            memcpy(&narrow, array->data + i * array->strides[0], sizeof narrow);
            values[i] = narrow;
        } else {
            memcpy(&values[i], array->data + i * array->strides[0], sizeof *values);
        }
        if (values[i] < 0 || values[i] > LARGEST_INTEGER) {
            return false;
        }
    }
    return true;
}

bool read_integers(PyObject *object, int count, int64_t *values) {
    if (sequence_size(object) != count) {
        return read_integer_array(object, count, values);
    }
    for (int i = 0; i < count; i++) {
        if (!read_integer(item(object, i), &values[i])) {
            return false;
        }
    }
    return true;
}
