#include "frontend/python/object_calls.h"

#include "frontend/python/direct_calls.h"
#include "frontend/python/method.h"
#include "to_python/session.h"

typedef struct {
    communicator *comm;
    bool is_reduction, is_in_steps, has_paused_collector;
} object_call;

static _Thread_local object_call own; /* The innermost. */

/* Finalizers have to wait meanwhile. But the collector is the whole process's, and other threads
   could need it for as long as a step waits. */
void begin_object_step(communicator *comm) {
    if (comm == own.comm && !own.is_in_steps) {
        own.is_in_steps = comm->object_calls.is_between_steps = true;
        own.has_paused_collector = is_only_thread() && PyGC_Disable();
    }
}

void end_object_steps(void) {
    if (own.has_paused_collector) {
        PyGC_Enable();
    }
    if (own.is_in_steps) {
        own.comm->object_calls.is_between_steps = own.is_reduction;
    }
    own.is_in_steps = own.has_paused_collector = false;
}

/* One rank's steps only copy, so they need no order. */
static bool may_start_inside_others(const communicator *comm) {
    return comm->settings->size == 1 || (!comm->object_calls.is_between_steps &&
                                         pthread_equal(comm->object_calls.thread, pthread_self()));
}

static PyObject *run_on(communicator *comm, method *it, PyObject *const *args, size_t count,
                        PyObject *keywords) {
    bool is_nested = comm->object_calls.count;
    if (is_nested && !may_start_inside_others(comm)) {
        return PyObject_CallNoArgs(it->refuse_nested_call);
    }
    object_call outer = own;
    own = (object_call){comm, it->is_reduction, false, false};
    comm->object_calls.thread = pthread_self();
    comm->object_calls.count++;
    PyObject *function = is_nested ? it->nested_method : it->method_in_python;
    PyObject *result = PyObject_Vectorcall(function, args, count, keywords);
    end_object_steps();
    comm->object_calls.count--;
    comm->object_calls.is_between_steps = false;
    own = outer;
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
    PyObject *result = owner ? run_on(comm_of(owner), it, args, count, keywords) : NULL;
    Py_XDECREF(owner);
    return result;
}

/* (the method in Python, its form for inside another, a function that raises the error for a call
   between another's steps, and whether it is a reduction) */
static PyObject *make_exclusive(PyObject *Py_UNUSED(module), PyObject *args) {
    method *it = new_method(args, run_exclusively);
    return it && PyArg_ParseTuple(args, "OOOp", &it->method_in_python, &it->nested_method,
                                  &it->refuse_nested_call, &it->is_reduction)
               ? (PyObject *)it
               : NULL;
}

int add_object_calls(PyObject *module) {
    static PyMethodDef functions[] = {{"make_exclusive", make_exclusive, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
