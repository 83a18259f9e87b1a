#include "to_python/streams.h"

#include "call/communicator.h"

struct cuda_arrays cuda_arrays;

device_stream stream_of_python_array(const void *array) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *found = PyObject_CallFunctionObjArgs(cuda_arrays.stream_of, array, NULL);
    device_stream stream = found ? (device_stream)PyLong_AsVoidPtr(found) : UNKNOWN_STREAM;
    Py_XDECREF(found);
    PyErr_Clear();
    PyGILState_Release(gil);
    return stream;
}

static void release_array(void *array) { python.with_gil(python.release_object, array); }

int add_streams_of_arguments(queued_work **work, hccl_device *device, uintptr_t address,
                             PyObject *const *arguments, Py_ssize_t count, held_resources *held) {
    if (!count || !cuda_arrays.arrays_at) {
        return 0;
    }
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyList_SetItem(list, i, Py_NewRef(arguments[i]));
    }
    PyObject *found = PyObject_CallFunction(cuda_arrays.arrays_at, "Nk", list, address), *array;
    int added = 0;
    for (device_stream stream; found && 0 <= added && added < Py_SIZE(found);) {
        bool succeeded = PyArg_ParseTuple(PyList_GetItem(found, added), "Ok", &array, &stream) &&
                         (!held || hold(held, release_array, Py_NewRef(array))) &&
                         add_stream(work, device, stream, held ? array : NULL);
        added = succeeded ? added + 1 : -1;
    }
    Py_XDECREF(found);
    PyErr_Clear();
    PyGILState_Release(gil);
    return added;
}
