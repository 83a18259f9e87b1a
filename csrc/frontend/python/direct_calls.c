#include "frontend/python/direct_calls.h"

#include "frontend/python/user_ops.h"

/* Python has these, though its limited API does not. */
PyAPI_FUNC(PyThreadState *) PyInterpreterState_ThreadHead(PyInterpreterState *);
PyAPI_FUNC(PyThreadState *) PyThreadState_Next(PyThreadState *);

static PyInterpreterState *interpreter;
static PyThreadState *watchdog;

PyObject *disregard_this_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    watchdog = PyThreadState_Get();
    Py_RETURN_NONE;
}

/* A thread leaves the list only while it has the GIL. */
bool is_only_thread(void) {
    interpreter = interpreter ?: PyInterpreterState_Get();
    int threads = 0;
    for (PyThreadState *each = PyInterpreterState_ThreadHead(interpreter); each && threads < 2;
         each = PyThreadState_Next(each)) {
        threads += each != watchdog;
    }
    return threads == 1;
}

bool may_keep_gil(void) { return is_only_thread() && !ops_may_hold_lock(); }

void raise_mpi_error(int code) {
    PyObject *number = PyLong_FromLong(code);
    if (number) {
        PyErr_SetObject(known.mpi_exception, number);
        Py_DECREF(number);
    }
}
