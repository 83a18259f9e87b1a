#include "frontend/python/fallback.h"

#include <stdbool.h>
#include <stddef.h>
#include <structmember.h>

#include "frontend/pmpi/door.h"

static PyObject *counts_name, *bound_method_type;

static bool count(PyObject *comm, PyObject *reason) {
    PyObject *counts = PyObject_GetAttr(comm, counts_name);
    PyObject *old = counts ? PyDict_GetItem(counts, reason) : NULL;
    PyObject *new = counts ? PyLong_FromLongLong(old ? PyLong_AsLongLong(old) + 1 : 1) : NULL;
    bool counted = new && !PyDict_SetItem(counts, reason, new);
    Py_XDECREF(new);
    Py_XDECREF(counts);
    return counted;
}

PyObject *call_counted(PyObject *method, PyObject *reason, PyObject *args, PyObject *keywords) {
    calls_mpi_itself++;
    PyObject *result = PyObject_Call(method, args, keywords);
    calls_mpi_itself--;
    if (result && !count(PyTuple_GetItem(args, 0), reason)) {
        Py_CLEAR(result);
    }
    return result;
}

/* These live in classes, and so for good. */
typedef struct {
    PyObject base;
    PyObject *method, *reason, *attributes;
} counted_method;

static int initialize(PyObject *object, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    counted_method *self = (counted_method *)object;
    if (!PyArg_ParseTuple(args, "OU", &self->method, &self->reason)) {
        return -1;
    }
    Py_INCREF(args);
    return 0;
}

static PyObject *call(PyObject *object, PyObject *args, PyObject *keywords) {
    counted_method *self = (counted_method *)object;
    return call_counted(self->method, self->reason, args, keywords);
}

static PyObject *bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type)) {
    return instance ? PyObject_CallFunctionObjArgs(bound_method_type, self, instance, NULL)
                    : Py_NewRef(self);
}

int add_fallback(PyObject *module) {
    static PyMemberDef members[] = {
        {"__dictoffset__", T_PYSSIZET, offsetof(counted_method, attributes), READONLY, NULL}, {0}};
    static PyGetSetDef properties[] = {{.name = "__dict__", .get = PyObject_GenericGetDict}, {0}};
    PyType_Slot slots[] = {{Py_tp_init, initialize}, {Py_tp_call, call},
                           {Py_tp_descr_get, bind},  {Py_tp_members, members},
                           {Py_tp_getset, properties}, {0}};
    PyType_Spec spec = {"hccl_mpi.CountedMethod", sizeof(counted_method), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_METHOD_DESCRIPTOR, slots};
    counts_name = PyUnicode_InternFromString("_handed_to_mpi");
    PyObject *types = PyImport_ImportModule("types");
    bound_method_type = types ? PyObject_GetAttrString(types, "MethodType") : NULL;
    Py_XDECREF(types);
    PyObject *type = bound_method_type ? PyType_FromSpec(&spec) : NULL;
    return !type || PyModule_AddObject(module, "CountedMethod", type);
}
