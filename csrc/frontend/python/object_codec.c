#include "frontend/python/object_codec.h"

#include <string.h>

#include "frontend/python/method.h"
#include "frontend/python/object_calls.h"
#include "frontend/python/pickles.h"
#include "frontend/python/user_memory.h"

/* The stable ABI has these, though its headers do not. */
PyAPI_FUNC(PyObject *) PyMarshal_WriteObjectToString(PyObject *, int);
PyAPI_FUNC(PyObject *) PyMarshal_ReadObjectFromString(const char *, Py_ssize_t);

typedef hccl_object_header header;
enum { DATA_ROOM = sizeof(((header *)0)->data) };

static PyObject *numpy_float, *numpy_int, *numpy_empty, *plain_dtypes, *bytes_of_array;
static PyObject *no_payload, *orders[2];

PyObject *learn_serialization(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "OOOO!O", &numpy_float, &numpy_int, &numpy_empty, &PyList_Type,
                          &plain_dtypes, &bytes_of_array) ||
        !(no_payload = PyBytes_FromString("")) || !(orders[false] = PyUnicode_FromString("C")) ||
        !(orders[true] = PyUnicode_FromString("F"))) {
        return NULL;
    }
    Py_INCREF(args); /* It owns them, for good. */
    Py_RETURN_NONE;
}

/* Returns whether there was room. */
static bool append_data(header *it, const void *data, Py_ssize_t bytes) {
    bool fits = bytes <= DATA_ROOM - it->data_bytes;
    if (fits) {
        memcpy(it->data + it->data_bytes, data, bytes);
        it->data_bytes += bytes;
    }
    return fits;
}

/* ---- Numbers ---- */

static hccl_object_form form_of_number(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    return PyFloat_CheckExact(object)  ? HCCL_PYTHON_FLOAT
           : PyLong_CheckExact(object) ? HCCL_PYTHON_INT
           : PyBool_Check(object)      ? HCCL_PYTHON_BOOL
           : type == numpy_float       ? HCCL_NUMPY_FLOAT
           : type == numpy_int         ? HCCL_NUMPY_INT
                                       : HCCL_NO_OBJECT;
}

static bool is_float(int form) { return form == HCCL_PYTHON_FLOAT || form == HCCL_NUMPY_FLOAT; }

/* It only declines. */
static bool write_number(PyObject *object, header *it) {
    hccl_object_form form = form_of_number(object);
    int overflow = 0;
    if (is_float(form)) {
        memcpy(it->data, &(double){PyFloat_AsDouble(object)}, sizeof(double));
    } else if (form) {
        memcpy(it->data, &(int64_t){PyLong_AsLongLongAndOverflow(object, &overflow)},
               sizeof(int64_t));
    }
    return (it->form = overflow ? HCCL_NO_OBJECT : form);
}

static PyObject *read_number(const header *it) {
    union {
        double real;
        int64_t whole;
    } value;
    memcpy(&value, it->data, sizeof value);
    PyObject *number = is_float(it->form)             ? PyFloat_FromDouble(value.real)
                       : it->form == HCCL_PYTHON_BOOL ? PyBool_FromLong(value.whole)
                                                      : PyLong_FromLongLong(value.whole);
    if (!number || it->form < HCCL_NUMPY_FLOAT) {
        return number;
    }
    PyObject *scalar =
        PyObject_Vectorcall(is_float(it->form) ? numpy_float : numpy_int, &number, 1, NULL);
    Py_DECREF(number);
    return scalar;
}

/* ---- Arrays of which a pickle would keep only the dtype, shape, order and bytes ---- */

static Py_ssize_t shape_bytes(int dimension_count) { return dimension_count * sizeof(Py_ssize_t); }

/* It only declines. */
static bool describe_array(const numpy_array *array, header *it) {
    Py_ssize_t dtype = 0;
    while (dtype < Py_SIZE(plain_dtypes) && item(plain_dtypes, dtype) != array->dtype) {
        dtype++;
    }
    if (dtype == Py_SIZE(plain_dtypes) || !(array->flags & (C_ORDER | FORTRAN_ORDER)) ||
        !(array->flags & WRITABLE) || !array->dimension_count || !element_count(array) ||
        !append_data(it, array->dimensions, shape_bytes(array->dimension_count))) {
        return false;
    }
    it->form = HCCL_PLAIN_ARRAY;
    it->dtype = dtype;
    it->is_fortran = !(array->flags & C_ORDER);
    it->dimension_count = array->dimension_count;
    return true;
}

static PyObject *write_elements(PyObject *object, bool is_operand, header *it) {
    const numpy_array *array = (numpy_array *)object;
    const element_type *elements = describe_dtype(array->dtype);
    if (!elements) {
        return NULL;
    }
    return !is_operand && append_data(it, array->data, element_count(array) * elements->type.size)
               ? Py_NewRef(no_payload)
               : PyObject_Vectorcall(bytes_of_array, &object, 1, NULL);
}

PyObject *new_array(const header *it) {
    PyObject *shape = PyTuple_New(it->dimension_count);
    for (int i = 0; shape && i < it->dimension_count; i++) {
        Py_ssize_t length;
        memcpy(&length, it->data + shape_bytes(i), sizeof length);
        PyObject *number = PyLong_FromSsize_t(length);
        if (!number || PyTuple_SetItem(shape, i, number)) {
            Py_CLEAR(shape);
        }
    }
    PyObject *args[] = {shape, item(plain_dtypes, it->dtype), orders[it->is_fortran]};
    PyObject *array = shape ? PyObject_Vectorcall(numpy_empty, args, 3, NULL) : NULL;
    Py_XDECREF(shape);
    return array;
}

static PyObject *read_array(const header *it, PyObject *payload) {
    Py_ssize_t start = shape_bytes(it->dimension_count);
    Py_buffer view = {.buf = (char *)it->data + start};
    if (it->payload_bytes && PyObject_GetBuffer(payload, &view, PyBUF_SIMPLE)) {
        return NULL;
    }
    PyObject *array = new_array(it);
    if (array) {
        memcpy(as_array(array)->data, view.buf, it->payload_bytes ?: it->data_bytes - start);
    }
    PyBuffer_Release(&view);
    return array;
}

/* ---- Small objects of built-in types, for which marshal is faster than pickle ---- */

/* Later versions keep track of objects that occur twice, which takes as long as a pickle. */
enum { MARSHAL_VERSION = 2, MARSHALLED_ITEM_BYTES = 5 };

typedef struct {
    Py_ssize_t room;
    int container_count;
    PyObject *containers[DATA_ROOM / MARSHALLED_ITEM_BYTES];
} marshal_trial;

/* A container that occurs twice must still be one object when it arrives. */
static bool is_first_occurrence(PyObject *container, marshal_trial *trial) {
    for (int i = 0; i < trial->container_count; i++) {
        if (trial->containers[i] == container) {
            return false;
        }
    }
    trial->containers[trial->container_count++] = container;
    return true;
}

/* Whether marshal gives what pickle would, and is likely to fit the room. */
static bool suits_marshal(PyObject *object, marshal_trial *trial) {
    if ((trial->room -= MARSHALLED_ITEM_BYTES) < 0) {
        return false;
    }
    if (PyUnicode_CheckExact(object) || PyBytes_CheckExact(object)) {
        return (trial->room -= PyObject_Size(object)) >= 0;
    }
    if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
        bool suits = is_first_occurrence(object, trial);
        for (Py_ssize_t i = 0; suits && i < Py_SIZE(object); i++) {
            suits = suits_marshal(item(object, i), trial);
        }
        return suits;
    }
    if (PyDict_CheckExact(object)) {
        bool suits = is_first_occurrence(object, trial);
        PyObject *key, *value;
        for (Py_ssize_t place = 0; suits && PyDict_Next(object, &place, &key, &value);) {
            suits = suits_marshal(key, trial) && suits_marshal(value, trial);
        }
        return suits;
    }
    return object == Py_None || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
           PyBool_Check(object);
}

/* It declines, perhaps with an exception set. */
static bool write_marshalled(PyObject *object, header *it) {
    bool suits = suits_marshal(object, &(marshal_trial){.room = DATA_ROOM});
    PyObject *bytes = suits ? PyMarshal_WriteObjectToString(object, MARSHAL_VERSION) : NULL;
    if (bytes && append_data(it, PyBytes_AsString(bytes), Py_SIZE(bytes))) {
        it->form = HCCL_MARSHALLED;
    }
    Py_XDECREF(bytes);
    return it->form;
}

/* ---- Any object ---- */

static PyObject *write_pickle(PyObject *object, header *it) {
    PyObject *bytes = dump_pickle(object);
    const char *data = bytes ? PyBytes_AsString(bytes) : NULL;
    it->form = HCCL_PICKLED;
    if (data && !append_data(it, data, Py_SIZE(bytes))) {
        return bytes;
    }
    Py_XDECREF(bytes);
    return data ? Py_NewRef(no_payload) : NULL;
}

static PyObject *read_short_pickle(const header *it) {
    PyObject *bytes = PyBytes_FromStringAndSize(it->data, it->data_bytes);
    PyObject *object = bytes ? load_pickle(bytes) : NULL;
    Py_XDECREF(bytes);
    return object;
}

PyObject *write_object(PyObject *object, bool is_operand, header *it) {
    bool may_skip_pickle = pickles_as_usual();
    if (((is_operand || may_skip_pickle) && write_number(object, it)) ||
        (may_skip_pickle && write_marshalled(object, it))) {
        return Py_NewRef(no_payload);
    }
    if (PyErr_Occurred()) {
        return NULL;
    }
    bool is_array = Py_IS_TYPE(object, known.array_type) && describe_array(as_array(object), it);
    PyObject *payload =
        is_array ? write_elements(object, is_operand, it) : write_pickle(object, it);
    it->payload_bytes = payload ? PyObject_Size(payload) : 0;
    it->payloads_follow = it->payload_bytes > 0;
    return payload;
}

PyObject *read_object(const header *it, PyObject *payload) {
    end_object_steps();
    switch (it->form) {
    case HCCL_NO_OBJECT: Py_RETURN_NONE;
    case HCCL_PICKLED: return it->payload_bytes ? load_pickle(payload) : read_short_pickle(it);
    case HCCL_MARSHALLED: return PyMarshal_ReadObjectFromString(it->data, it->data_bytes);
    case HCCL_PLAIN_ARRAY: return read_array(it, payload);
    default: return read_number(it);
    }
}
