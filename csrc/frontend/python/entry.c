#include "frontend/python/entry.h"

#include "call/wait.h"
#include "frontend/pmpi/message_waits.h"
#include "frontend/pmpi/served_comms.h"
#include "frontend/python/bound_call.h"
#include "frontend/python/constructors.h"
#include "frontend/python/message_methods.h"
#include "frontend/python/method.h"
#include "frontend/python/methods.h"
#include "frontend/python/object_calls.h"
#include "frontend/python/object_methods.h"
#include "frontend/python/request_methods.h"
#include "frontend/python/user_ops.h"
#include "mpi/pmpi.h"
#include "observe/open_requests.h"
#include "to_python/call_sites.h"
#include "to_python/callbacks.h"
#include "to_python/session.h"

static PyObject *keep_forever(PyObject *Py_UNUSED(module), PyObject *object) {
    Py_INCREF(object);
    Py_RETURN_NONE;
}

/* ---- Communicators ---- */

/* (session, communicator of mpi4py's) */
static PyObject *serve_handle(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *owner, *comm;
    if (!PyArg_ParseTuple(args, "OO", &owner, &comm)) {
        return NULL;
    }
    if (job_comm()) {
        find_observed(OBJECT_COMM, handle_of(comm));
    }
    serve(comm_of(owner), handle_of(comm));
    return take_session(use_communicator(comm_of(owner)));
}

static PyObject *session_serving(PyObject *Py_UNUSED(module), PyObject *comm) {
    communicator *served = from_python.calls_for_mpi ? NULL : find_served(handle_of(comm));
    return served ? session_of(served) : Py_NewRef(Py_None);
}

/* (source, target). The two keep their classes. */
static PyObject *copy_handle(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source, *target;
    if (!PyArg_ParseTuple(args, "OO", &source, &target)) {
        return NULL;
    }
    set_handle(target, handle_of(source));
    Py_RETURN_NONE;
}

/* ---- Waiting for MPI's own requests ---- */

typedef struct {
    PyObject *predicate, *request;
    operation awaited;
    double deadline_ns;
    int outcome; /* As of PyObject_IsTrue. */
} python_condition;

static bool is_met(void *context) {
    python_condition *condition = context;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallNoArgs(condition->predicate);
    condition->outcome = result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return condition->outcome || now_ns() > condition->deadline_ns;
}

static void describe_condition(void *context, wait_description *wait) {
    add_operation(wait, ((const python_condition *)context)->awaited);
}

/* (a predicate that enters MPI[, the most seconds[, the MPI.Request that it tests]]). Returns
   whether it has become true. With the request it is a wait of the program's, which reports show
   and a deadlock ends. */
static PyObject *wait_until(PyObject *Py_UNUSED(module), PyObject *args) {
    python_condition condition = {0};
    double seconds = INFINITY;
    if (!PyArg_ParseTuple(args, "O|dO", &condition.predicate, &seconds, &condition.request)) {
        return NULL;
    }
    condition.deadline_ns = now_ns() + seconds * SECOND;
    observed_call observed = condition.request ? enter_call("wait", 0) : (observed_call){0};
    const operation *what = condition.request ? find_operation(handle_of(condition.request)) : NULL;
    condition.awaited = what ? *what : (operation){AWAITS_UNKNOWN};
    bool succeeded;
    Py_BEGIN_ALLOW_THREADS
    succeeded = await_condition(is_met, condition.request ? describe_condition : NULL, &condition,
                                NULL, ask_from_python);
    Py_END_ALLOW_THREADS
    if (condition.request) {
        if (profile_is_on) {
            profile_end(&condition.awaited, NULL);
        }
        leave_call(observed);
    }
    return succeeded && condition.outcome >= 0 ? PyBool_FromLong(condition.outcome) : NULL;
}

static PyMethodDef functions[] = {
    {"keep_forever", keep_forever, METH_O, NULL},
    {"serve", serve_handle, METH_VARARGS, NULL},
    {"session_serving", session_serving, METH_O, NULL},
    {"copy_handle", copy_handle, METH_VARARGS, NULL},
    {"wait_until", wait_until, METH_VARARGS, NULL},
    {"learn_objects", learn_objects, METH_VARARGS, NULL},
    {"learn_ops", learn_ops, METH_VARARGS, NULL},
    {0},
};

void hccl_add_entry(uintptr_t module) {
    PyGILState_STATE state = PyGILState_Ensure(); /* cffi calls without the GIL. */
    PyObject *entry = (PyObject *)module;
    if (PyModule_AddFunctions(entry, functions) || add_bound_call(entry) || add_session(entry) ||
        add_method_type(entry) || add_methods(entry) || add_message_methods(entry) ||
        add_request_methods(entry) || add_callbacks(entry) || add_call_sites(entry) ||
        add_constructors(entry) || add_object_methods(entry) || add_object_calls(entry)) {
        PyErr_WriteUnraisable(entry);
    }
    PyGILState_Release(state);
}
