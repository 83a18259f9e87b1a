#include "frontend/python/object_calls.h"

#include "frontend/python/direct_calls.h"
#include "frontend/python/method.h"
#include "to_python/session.h"

static const int64_t NAP_FOR_OTHER_THREAD = 50 * MICROSECOND;

typedef struct object_call {
    const method *method;
    pthread_t thread;
    bool has_paused_collector, is_pickling;
} object_call;

static _Thread_local object_call *innermost;

static bool is_this_threads(const object_call *call) {
    return pthread_equal(call->thread, pthread_self());
}

PyObject *pickle_in_object_call(PyObject *(*convert)(PyObject *), PyObject *given) {
    object_call unused, *call = innermost ?: &unused;
    call->is_pickling = true;
    PyObject *result = convert(given);
    call->is_pickling = false;
    return result;
}

bool resume_collector_for_step(const communicator *comm) {
    const object_call *call = comm->object_call;
    return call && is_this_threads(call) && call->has_paused_collector && !may_keep_gil() &&
           !PyGC_Enable();
}

/* Threads take turns, as in mpi4py. Returns false after a signal handler's exception. */
static bool await_other_threads(const communicator *comm) {
    while (comm->object_call && !is_this_threads(comm->object_call)) {
        Py_BEGIN_ALLOW_THREADS
        nap(NAP_FOR_OTHER_THREAD);
        Py_END_ALLOW_THREADS
        if (PyErr_CheckSignals()) {
            return false;
        }
    }
    return true;
}

static PyObject *run_on(communicator *comm, method *it, PyObject *const *args, size_t count,
                        PyObject *keywords) {
    object_call *outer = comm->object_call, *threads_outer = innermost;
    if (outer && (!outer->is_pickling || outer->method->pickles_between_steps)) {
        return PyObject_CallNoArgs(it->refuse_nested_call);
    }
    object_call call = {it, pthread_self(), .has_paused_collector = PyGC_Disable()};
    comm->object_call = innermost = &call;
    PyObject *result = PyObject_Vectorcall(outer ? it->nested_method : it->method_in_python, args,
                                           count, keywords);
    comm->object_call = outer;
    innermost = threads_outer;
    if (call.has_paused_collector) {
        PyGC_Enable();
    }
    return result;
}

static PyObject *run_exclusively(method *it, PyObject *const *args, size_t count,
                                 PyObject *keywords) {
    if (!ARGUMENT_COUNT(count)) {
        return PyObject_Vectorcall(it->method_in_python, args, count, keywords); /* It raises. */
    }
    PyObject *owner = PyObject_GetAttr(args[0], session_name);
    if (owner == Py_None) {
        Py_DECREF(owner);
        owner = PyObject_GetAttrString(args[0], "_session");
    }
    PyObject *result = owner && await_other_threads(comm_of(owner))
                           ? run_on(comm_of(owner), it, args, count, keywords)
                           : NULL;
    Py_XDECREF(owner);
    return result;
}

/* (the method in Python, its form for inside another's pickle, a function that raises the error for
   a call between another's steps, and whether it pickles between its own steps) */
static PyObject *make_exclusive(PyObject *Py_UNUSED(module), PyObject *args) {
    method *it = new_method(args, run_exclusively);
    return it && PyArg_ParseTuple(args, "OOOp", &it->method_in_python, &it->nested_method,
                                  &it->refuse_nested_call, &it->pickles_between_steps)
               ? (PyObject *)it
               : NULL;
}

int add_object_calls(PyObject *module) {
    static PyMethodDef functions[] = {{"make_exclusive", make_exclusive, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
