#include "frontend/mirrors/python_streams.h"

#include "frontend/pmpi/entry.h"

PyObject *stream_finder;

device_stream stream_of_python_array(uintptr_t address) {
    python_arguments given = from_python.arguments;
    if (!given.count || !stream_finder) {
        return UNKNOWN_STREAM;
    }
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *list = PyList_New(given.count);
    for (Py_ssize_t i = 0; list && i < given.count; i++) {
        PyList_SetItem(list, i, Py_NewRef(given.each[i]));
    }
    PyObject *found = PyObject_CallFunction(stream_finder, "Nk", list, address);
    device_stream stream = found ? (device_stream)PyLong_AsVoidPtr(found) : UNKNOWN_STREAM;
    Py_XDECREF(found);
    PyErr_Clear();
    PyGILState_Release(gil);
    return stream;
}
