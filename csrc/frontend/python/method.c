#include "frontend/python/method.h"

#include <structmember.h>

#include "kernels/common.h"

/* Python 3.11 has these, though its limited API does not. */
PyAPI_FUNC(PyObject *) PyVectorcall_Call(PyObject *, PyObject *, PyObject *);
PyAPI_FUNC(PyObject *) PyMethod_New(PyObject *, PyObject *);
#define HAS_VECTORCALL (1UL << 11)

static PyTypeObject *method_type;

method *new_method(PyObject *args, method_body *body) {
    method *it = (method *)PyType_GenericAlloc(method_type, 0);
    if (it) {
        Py_INCREF(args);
        it->body = body;
    }
    return it;
}

PyObject *in_front_of(PyObject *wrapped, method_body *body) {
    method *it = new_method(wrapped, body);
    if (it) {
        it->mpis_method = wrapped;
    }
    return (PyObject *)it;
}

/* ---- Parameters ---- */

bool read_parameters(method *it, PyObject *parameters) {
    it->parameter_count = smaller(Py_SIZE(parameters), MOST_PARAMETERS);
    for (int i = 0; i < it->parameter_count; i++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(parameters, i), "Ui|O", &it->names[i], &it->roles[i],
                              &it->defaults[i])) {
            return false;
        }
    }
    return true;
}

/* -1 if none from `first` on has the name. Keywords in source code are interned. */
static int parameter_named(const method *it, int first, PyObject *keyword) {
    for (int i = first; i < it->parameter_count; i++) {
        if (keyword == it->names[i]) {
            return i;
        }
    }
    for (int i = first; i < it->parameter_count; i++) {
        if (!PyUnicode_Compare(keyword, it->names[i])) {
            return i;
        }
    }
    return -1;
}

bool sort_keywords(const method *it, PyObject *const *given, Py_ssize_t positional,
                   PyObject *keywords, PyObject **values) {
    for (Py_ssize_t k = 0; k < Py_SIZE(keywords); k++) {
        int parameter = parameter_named(it, positional, PyTuple_GetItem(keywords, k));
        if (parameter < 0) {
            return false;
        }
        values[it->roles[parameter]] = given[k];
    }
    bool is_complete = true;
    for (int i = positional; i < it->parameter_count; i++) {
        is_complete &= values[it->roles[i]] != NULL;
    }
    return is_complete;
}

/* ---- In classes ---- */

/* (class, name, value). mpi4py's classes refuse setattr. */
static PyObject *set_class_attribute(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *class, *name, *value;
    PyObject *attributes = PyArg_ParseTuple(args, "O!UO", &PyType_Type, &class, &name, &value)
                               ? PyObject_GenericGetDict(class, NULL)
                               : NULL;
    bool is_set = attributes && !PyDict_SetItem(attributes, name, value);
    if (is_set) {
        PyType_Modified((PyTypeObject *)class);
    }
    Py_XDECREF(attributes);
    return is_set ? Py_NewRef(Py_None) : NULL;
}

static PyObject *bind_to(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type)) {
    return instance ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* Like a function, it is its own copy, and is pickled by its name. */
static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(none)) {
    return PyObject_GetAttrString(self, "__qualname__");
}

int add_method_type(PyObject *module) {
    static PyMemberDef members[] = {
        {"__dictoffset__", T_PYSSIZET, offsetof(method, attributes), READONLY, NULL},
        {"__weaklistoffset__", T_PYSSIZET, offsetof(method, weak_references), READONLY, NULL},
        {"__vectorcalloffset__", T_PYSSIZET, offsetof(method, body), READONLY, NULL},
        {0},
    };
    static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, NULL}, {0}};
    static PyGetSetDef properties[] = {{.name = "__dict__", .get = PyObject_GenericGetDict}, {0}};
    static PyMethodDef functions[] = {
        {"set_class_attribute", set_class_attribute, METH_VARARGS, NULL},
        {0},
    };
    PyType_Slot slots[] = {{Py_tp_call, PyVectorcall_Call},
                           {Py_tp_descr_get, bind_to},
                           {Py_tp_methods, methods},
                           {Py_tp_members, members},
                           {Py_tp_getset, properties},
                           {0}};
    PyType_Spec spec = {"hccl_mpi.Method", sizeof(method), 0,
                        Py_TPFLAGS_METHOD_DESCRIPTOR | HAS_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE |
                            Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        slots};
    method_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return !method_type || PyModule_AddFunctions(module, functions);
}
