#include "frontend/python/object_methods.h"

#include "call/ops.h"
#include "frontend/python/known_objects.h"
#include "frontend/python/object_codec.h"

typedef hccl_object_header header;

/* ---- Writing ---- */

static int code_of_op(PyObject *op) {
    int code =
        PyObject_TypeCheck(op, known.op_type) ? find_kernel_op(handle_of(op)) : HCCL_OP_COUNT;
    return code < HCCL_OP_COUNT ? code : HCCL_USER_OP;
}

/* (object[, the op of a reduction or None]). Returns the header and the payload. */
static PyObject *serialize(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!count) {
        return PyErr_Format(PyExc_TypeError, "serialize got no object");
    }
    bool is_operand = count > 1 && args[1] != Py_None;
    header it = {.op = is_operand ? code_of_op(args[1]) : 0};
    PyObject *payload = write_object(args[0], is_operand, &it);
    PyObject *bytes = payload ? PyBytes_FromStringAndSize((char *)&it, sizeof it) : NULL;
    PyObject *both = bytes ? PyTuple_Pack(2, bytes, payload) : NULL;
    Py_XDECREF(bytes);
    Py_XDECREF(payload);
    return both;
}

/* ---- Reading. Headers lie in a row, in bytes or in a bytearray that keeps its size. ---- */

static const header *headers_in(PyObject *row) {
    return (header *)(PyByteArray_CheckExact(row) ? PyByteArray_AsString(row)
                                                  : PyBytes_AsString(row));
}

/* (header, payload) */
static PyObject *deserialize(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 2) {
        return PyErr_Format(PyExc_TypeError, "deserialize takes a header and a payload");
    }
    const header *it = headers_in(args[0]);
    return it ? read_object(it, args[1]) : NULL;
}

/* (an array's header) */
static PyObject *array_for(PyObject *Py_UNUSED(module), PyObject *row) {
    const header *it = headers_in(row);
    return it ? new_array(it) : NULL;
}

/* The objects of all headers, or None unless each of them `suits`. */
static PyObject *read_all(PyObject *row, bool (*suits)(const header *it, const header *first)) {
    const header *headers = headers_in(row);
    Py_ssize_t count = headers ? Py_SIZE(row) / sizeof *headers : 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!suits(headers + i, headers)) {
            Py_RETURN_NONE;
        }
    }
    PyObject *objects = headers ? PyList_New(count) : NULL;
    for (Py_ssize_t i = 0; objects && i < count; i++) {
        PyObject *object = read_object(headers + i, NULL);
        if (!object || PyList_SetItem(objects, i, object)) {
            Py_CLEAR(objects);
        }
    }
    return objects;
}

static bool ends_the_call(const header *it, const header *Py_UNUSED(first)) {
    return !it->payloads_follow;
}

static bool is_like_operand(const header *it, const header *first) {
    return it->form >= HCCL_PYTHON_FLOAT && it->op == first->op;
}

/* None if any says that payloads follow. */
static PyObject *read_inline(PyObject *Py_UNUSED(module), PyObject *headers) {
    return read_all(headers, ends_the_call);
}

/* None if any is no number, or was given with another op than the first. */
static PyObject *read_numbers_of_one_op(PyObject *Py_UNUSED(module), PyObject *headers) {
    return read_all(headers, is_like_operand);
}

int add_object_methods(PyObject *module) {
    static PyMethodDef functions[] = {
        {"learn_serialization", learn_serialization, METH_VARARGS, NULL},
        {"serialize", (PyCFunction)(void (*)(void))serialize, METH_FASTCALL, NULL},
        {"deserialize", (PyCFunction)(void (*)(void))deserialize, METH_FASTCALL, NULL},
        {"array_for", array_for, METH_O, NULL},
        {"read_inline", read_inline, METH_O, NULL},
        {"read_numbers_of_one_op", read_numbers_of_one_op, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
