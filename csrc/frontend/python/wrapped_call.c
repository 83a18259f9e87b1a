#include "frontend/python/wrapped_call.h"

#include "call/request.h"
#include "frontend/python/known_objects.h"
#include "observe/open_requests.h"
#include "to_python/callbacks.h"

void raise_left_exception(wrapped_call *call) {
    call->has_left_a_send = call->context->has_left_a_send;
    call->context->has_left_a_send = false;
    PyErr_Clear();
    raise_exception(call->exception);
}

static bool is_request(PyObject *object) {
    return PyObject_TypeCheck(object, (PyTypeObject *)known.request_types[0]);
}

/* Ours own their buffers. */
static void keep_if_open(PyObject *request) {
    hccl_handle handle = is_request(request) ? handle_of(request) : hccl_constants.null_request;
    if (handle != hccl_constants.null_request && (find_operation(handle) || !is_listed(handle))) {
        Py_INCREF(request);
    }
}

void keep_open_requests(PyObject *requests) {
    PyObject *error = take_exception();
    PyObject *all = PySequence_Check(requests) ? PySequence_Tuple(requests) : NULL;
    for (Py_ssize_t i = 0; all && i < Py_SIZE(all); i++) {
        keep_if_open(PyTuple_GetItem(all, i));
    }
    Py_XDECREF(all);
    keep_if_open(requests);
    PyErr_Clear();
    raise_exception(error);
}

static void keep_what_mpi_may_use(const wrapped_call *call, PyObject *const *args,
                                  Py_ssize_t count) {
    bool takes_requests =
        count && known.request_types[0] && (PyType_Check(args[0]) || is_request(args[0]));
    for (Py_ssize_t i = 0; i < count; i++) {
        if (takes_requests) {
            keep_open_requests(args[i]);
        } else if (call->has_left_a_send) { /* The program may change a list. */
            Py_INCREF(PyList_Check(args[i]) && Py_SIZE(args[i]) ? PyList_GetItem(args[i], 0)
                                                                : args[i]);
        }
    }
}

PyObject *call_mpi4py(PyObject *function, PyObject *const *args, size_t count, PyObject *keywords) {
    python_arguments *current = &from_python.arguments, outer = *current;
    *current = (python_arguments){args, ARGUMENT_COUNT(count) + (keywords ? Py_SIZE(keywords) : 0)};
    PyObject *result = PyObject_Vectorcall(function, args, count, keywords);
    *current = outer;
    return result;
}

PyObject *run_wrapped(method *it, PyObject *const *args, size_t count, PyObject *keywords) {
    wrapped_call call;
    begin_wrapped(&call, it);
    PyObject *result = call_mpi4py(it->mpis_method, args, count, keywords);
    if (!end_wrapped(&call)) {
        Py_CLEAR(result);
        keep_what_mpi_may_use(&call, args,
                              ARGUMENT_COUNT(count) + (keywords ? Py_SIZE(keywords) : 0));
    }
    return result;
}
