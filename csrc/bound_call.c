#include "bound_call.h"

#include <stdlib.h>

#include "engine.h"
#include "launch.h"

typedef struct {
    PyObject base;
    prepared_call *prepared;
    PyObject *route, *belongings;
} bound_call;

static PyTypeObject *bound_call_type;

static hccl_call *call_of(PyObject *self) { return &((bound_call *)self)->prepared->call; }

static void deallocate(PyObject *self) {
    bound_call *bound = (bound_call *)self;
    /* Only at exit is a queued call let go; the engine may still need all of it. */
    if (has_ended(call_of(self))) {
        release_call(bound->prepared);
        free(bound->prepared);
        Py_XDECREF(bound->belongings);
        Py_DECREF(bound->route);
    }
    PyObject_Free(self);
    Py_DECREF(bound_call_type);
}

/* Takes over `prepared`. */
static PyObject *wrap(PyObject *route, prepared_call *prepared, PyObject *belongings) {
    bound_call *bound = PyObject_New(bound_call, bound_call_type);
    if (!bound) {
        release_call(prepared);
        free(prepared);
        return NULL;
    }
    bound->prepared = prepared;
    bound->route = Py_NewRef(route);
    bound->belongings = Py_XNewRef(belongings);
    return (PyObject *)bound;
}

static prepared_call *blank_call(PyObject *route) {
    prepared_call *prepared = calloc(1, sizeof *prepared);
    if (prepared) {
        prepared->call.comm = PyLong_AsVoidPtr(PyTuple_GetItem(route, ROUTE_COMM));
    }
    return prepared;
}

/* (route, collective, sendbuf, recvbuf, recvcounts, op, root), with recvcounts None if absent.
   Returns None where the entry declines. */
static PyObject *bind_common(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyObject *given[PARAMETER_COUNT];
    if (count != 2 + PARAMETER_COUNT) {
        return PyErr_Format(PyExc_TypeError, "bind_common got %zd arguments", count);
    }
    for (int i = 0; i < PARAMETER_COUNT; i++) {
        given[i] = i == COUNTS && args[2 + i] == Py_None ? NULL : args[2 + i];
    }
    prepared_call *prepared = blank_call(args[0]);
    if (!prepared) {
        return PyErr_NoMemory();
    }
    if (!prepare_call(args[0], PyLong_AsLong(args[1]), given, prepared)) {
        free(prepared);
        Py_RETURN_NONE;
    }
    return wrap(args[0], prepared, NULL);
}

/* (route, plan, an hccl_arguments as a buffer, the owners of all that it points to) */
static PyObject *bind_checked(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *route, *plan, *belongings;
    Py_buffer arguments;
    if (!PyArg_ParseTuple(args, "OSy*O", &route, &plan, &arguments, &belongings)) {
        return NULL;
    }
    prepared_call *prepared = blank_call(route);
    if (prepared) {
        prepared->plan = Py_NewRef(plan);
        prepared->call.plan = (const hccl_plan *)PyBytes_AsString(plan);
        prepared->call.arguments = *(hccl_arguments *)arguments.buf;
    }
    PyBuffer_Release(&arguments);
    return prepared ? wrap(route, prepared, belongings) : PyErr_NoMemory();
}

/* (route, call): holds up the route's later calls until that call has ended.
   (route): only marks its place in the queue. */
static PyObject *bind_event(PyObject *Py_UNUSED(module), PyObject *args) {
    static const hccl_call NOTHING = {.outcome = CALL_DONE};
    PyObject *route, *event = NULL;
    if (!PyArg_ParseTuple(args, "O|O!", &route, bound_call_type, &event)) {
        return NULL;
    }
    prepared_call *prepared = blank_call(route);
    if (!prepared) {
        return PyErr_NoMemory();
    }
    prepared->call.event = event ? call_of(event) : &NOTHING;
    return wrap(route, prepared, event);
}

/* (a tuple of one or more idle calls, whether to return the handle of an MPI request that ends
   with the last one). The caller keeps them alive until they have ended. */
static PyObject *launch(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *bound;
    int with_request;
    if (!PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &bound, &with_request)) {
        return NULL;
    }
    int count = PyTuple_Size(bound);
    hccl_call **calls = malloc(count * sizeof *calls);
    if (!calls) {
        return PyErr_NoMemory();
    }
    for (int i = 0; i < count; i++) {
        hccl_call *call = calls[i] = call_of(PyTuple_GetItem(bound, i));
        call->engine = call->comm->settings.nonblocking_engine;
        call->nonblocking = true;
        call->promise = NULL;
    }
    hccl_handle request = 0;
    Py_BEGIN_ALLOW_THREADS
    if (with_request && (calls[count - 1]->promise = mpi_make_promise())) {
        request = calls[count - 1]->promise->handle;
    }
    if (request || !with_request) {
        engine_submit(calls, count);
    }
    Py_END_ALLOW_THREADS
    free(calls);
    return request || !with_request ? PyLong_FromSize_t(request) : PyErr_NoMemory();
}

static PyObject *itself(void *self) { return Py_NewRef((PyObject *)self); }

static PyObject *complete(PyObject *self, bool submit) {
    bool succeeded = complete_call(((bound_call *)self)->route, call_of(self), submit, itself, self);
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

static PyObject *run(PyObject *self, PyObject *Py_UNUSED(none)) {
    call_of(self)->engine = call_of(self)->comm->settings.blocking_engine;
    return complete(self, true);
}

static PyObject *wait_for(PyObject *self, PyObject *Py_UNUSED(none)) {
    return complete(self, false);
}

static PyObject *poll_once(PyObject *self, PyObject *Py_UNUSED(none)) {
    if (!has_ended(call_of(self))) {
        Py_BEGIN_ALLOW_THREADS
        engine_advance();
        Py_END_ALLOW_THREADS
    }
    return PyBool_FromLong(has_ended(call_of(self)));
}

static PyObject *get_ended(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(has_ended(call_of(self)));
}

static PyObject *get_failed(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(call_of(self)->outcome == CALL_FAILED);
}

static PyMethodDef methods[] = {
    {"run", run, METH_NOARGS, "Runs it as a blocking call."},
    {"wait", wait_for, METH_NOARGS, "Waits for a launched call, and raises its error."},
    {"poll", poll_once, METH_NOARGS, "Advances all calls once; returns whether this one ended."},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "ended", .get = get_ended},
    {.name = "failed", .get = get_failed},
    {0},
};

static PyMethodDef functions[] = {
    {"bind_common", (PyCFunction)(void (*)(void))bind_common, METH_FASTCALL, NULL},
    {"bind_checked", bind_checked, METH_VARARGS, NULL},
    {"bind_event", bind_event, METH_VARARGS, NULL},
    {"launch", launch, METH_VARARGS, NULL},
    {0},
};

int add_bound_call(PyObject *module) {
    PyType_Slot slots[] = {
        {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};
    PyType_Spec spec = {"hccl_mpi.BoundCall", sizeof(bound_call), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    bound_call_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return bound_call_type ? PyModule_AddFunctions(module, functions) : -1;
}
