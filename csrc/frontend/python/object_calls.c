#include "frontend/python/object_calls.h"

#include "frontend/python/direct_calls.h"
#include "frontend/python/method.h"
#include "to_python/session.h"

typedef struct {
    communicator *comm;
    bool is_reduction, has_paused_collector;
} object_call;

static _Thread_local object_call own; /* The innermost. */

static void resume_collector(void) {
    if (own.has_paused_collector) {
        own.has_paused_collector = false;
        PyGC_Enable();
    }
}

static void pause_collector(void) { own.has_paused_collector |= own.comm && PyGC_Disable(); }

/* No finalizer may run between steps, nor in the watchdog's thread during one. But the program's
   other threads need the collector while a step waits. */
static PyObject *run_step(method *it, PyObject *const *args, size_t count, PyObject *keywords) {
    if (own.comm) {
        own.comm->object_calls.has_begun_steps = true;
    }
    is_only_thread() ? pause_collector() : resume_collector();
    PyObject *result = PyObject_Vectorcall(it->mpis_method, args, count, keywords);
    pause_collector();
    return result;
}

void end_object_steps(void) {
    if (own.comm && !own.is_reduction) {
        own.comm->object_calls.has_begun_steps = false;
        resume_collector();
    }
}

/* A reduction makes all its objects with the collector paused, and only a new one sets it off. */
static void catch_up_on_collection(void) { Py_XDECREF(PySet_New(NULL)); }

/* One rank's steps only copy, so they need no order. */
static bool may_start_inside_others(const communicator *comm) {
    return comm->settings->size == 1 || (!comm->object_calls.has_begun_steps &&
                                         pthread_equal(comm->object_calls.thread, pthread_self()));
}

static PyObject *run_on(communicator *comm, method *it, PyObject *const *args, size_t count,
                        PyObject *keywords) {
    bool is_nested = comm->object_calls.count;
    if (is_nested && !may_start_inside_others(comm)) {
        return PyObject_CallNoArgs(it->refuse_nested_call);
    }
    object_call outer = own;
    own = (object_call){comm, it->is_reduction, false};
    comm->object_calls.thread = pthread_self();
    comm->object_calls.count++;
    PyObject *function = is_nested ? it->nested_method : it->method_in_python;
    PyObject *result = PyObject_Vectorcall(function, args, count, keywords);
    resume_collector();
    comm->object_calls.count--;
    comm->object_calls.has_begun_steps = false;
    own = outer;
    if (result && it->is_reduction) {
        catch_up_on_collection();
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

/* (an upper-case method) */
static PyObject *make_step(PyObject *Py_UNUSED(module), PyObject *upper_case) {
    return in_front_of(upper_case, run_step);
}

int add_object_calls(PyObject *module) {
    static PyMethodDef functions[] = {
        {"make_exclusive", make_exclusive, METH_VARARGS, NULL},
        {"make_step", make_step, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
