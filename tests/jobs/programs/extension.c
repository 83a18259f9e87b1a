/* A C extension as other libraries have them. It checks types as Cython does. */
#include <Python.h>

/* (object, type) */
static PyObject *accepts(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *object, *type;
    if (!PyArg_ParseTuple(args, "OO!", &object, &PyType_Type, &type)) {
        return NULL;
    }
    return PyBool_FromLong(PyObject_TypeCheck(object, (PyTypeObject *)type));
}

static int refuse_buffer(PyObject *Py_UNUSED(self), Py_buffer *Py_UNUSED(view),
                         int Py_UNUSED(flags)) {
    PyErr_SetString(PyExc_BufferError, "use DLPack");
    return -1;
}

PyMODINIT_FUNC PyInit_built(void) {
    static PyMethodDef functions[] = {{"accepts", accepts, METH_VARARGS, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "built", .m_methods = functions};
    static PyType_Slot slots[] = {{Py_bf_getbuffer, refuse_buffer}, {0}};
    static PyType_Spec spec = {"built.Refusing", sizeof(PyObject), 0, Py_TPFLAGS_BASETYPE, slots};
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddObject(module, "Refusing", PyType_FromSpec(&spec));
    return module;
}
