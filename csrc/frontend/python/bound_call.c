#include "frontend/python/bound_call.h"

#include <stdlib.h>

#include "call/wait.h"
#include "device/queued_work.h"
#include "engine/engine.h"
#include "frontend/pmpi/entry.h"
#include "to_python/callbacks.h"
#include "to_python/streams.h"
#include "to_python/session.h"

typedef struct {
    PyObject base;
    request *request;
} bound_call;

static PyTypeObject *bound_call_type;

request *request_in(PyObject *bound) { return ((bound_call *)bound)->request; }

static hccl_call *call_of(PyObject *bound) { return &request_in(bound)->call; }

static void deallocate(PyObject *self) {
    release_request(request_in(self));
    PyObject_Free(self);
    Py_DECREF(bound_call_type);
}

/* ---- Making ---- */

PyObject *new_bound_call(PyObject *session) {
    request *it = new_request(comm_of(session), true);
    bound_call *bound = it ? PyObject_New(bound_call, bound_call_type) : NULL;
    if (!bound) {
        free(it);
        return PyErr_NoMemory();
    }
    hold_object(&it->held, Py_NewRef(session));
    bound->request = it;
    return (PyObject *)bound;
}

bool keep_with_request(PyObject *request, PyObject *object) {
    PyObject *old = *buffers_of(request);
    PyObject *both = old && old != Py_None ? PyTuple_Pack(2, old, object) : Py_NewRef(object);
    if (both) {
        replace_buffers(request, both);
    }
    return both;
}

PyObject *as_mpi4py_request(PyObject *bound) {
    const request *it = request_in(bound);
    PyObject *made = PyObject_CallNoArgs(known.request_types[it->is_persistent]);
    if (made) {
        keep_with_request(made, bound);
        set_handle(made, it->handle);
    }
    return made;
}

static PyObject *unless_refused(PyObject *bound, bool was_prepared, const char *name) {
    if (bound && !was_prepared) {
        raise_refusal(name);
        Py_CLEAR(bound);
    }
    return bound;
}

/* (session, mpi4py's communicator or None, the call's name, an operator's number or 0, and then the
   fields of an Invocation) */
static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *session, *comm, **values;
    const char *name;
    int collective, is_typed;
    python_call call = {0};
    values = call.values;
    if (!PyArg_ParseTuple(args, "OOziiOOOOOp", &session, &comm, &name, &call.given.operator_number,
                          &collective, &values[SEND], &values[RECEIVE], &values[COUNTS],
                          &values[OP], &values[ROOT], &is_typed)) {
        return NULL;
    }
    call.given.collective = collective;
    call.given.is_typed = is_typed;
    call.given.comm = comm == Py_None ? mpi.null_comm : handle_of(comm);
    PyObject *bound = new_bound_call(session);
    return unless_refused(bound,
                          bound && prepare_call(request_in(bound), &call) &&
                              keep_user_datatype(request_in(bound)),
                          name);
}

/* (session, name, sends, receives) */
static PyObject *bind_batch(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 4) {
        return PyErr_Format(PyExc_TypeError, "bind_batch got %zd arguments", count);
    }
    PyObject *bound = new_bound_call(args[0]);
    return unless_refused(
        bound, bound && prepare_batch(request_in(bound), PyLong_AsLong(args[1]), args[2], args[3]),
        NULL);
}

/* (session, name, specification, whether it is written). Gives a call that has only this output and
   cannot run, then the count of instances, their element and its size. */
static PyObject *bind_buffer(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *session, *specification;
    const char *name;
    int writable;
    if (!PyArg_ParseTuple(args, "OsOp", &session, &name, &specification, &writable)) {
        return NULL;
    }
    call_buffer buffer;
    PyObject *bound = new_bound_call(session);
    if (!bound ||
        !unless_refused(
            bound, read_one_block(name, specification, writable, &buffer, &request_in(bound)->held),
            NULL)) {
        return NULL;
    }
    call_of(bound)->arguments.output = buffer.blocks;
    const hccl_datatype *type = buffer.type;
    return Py_BuildValue("Nlii", bound, type->size ? buffer.total / type->size : 0, type->element,
                         type->element_bytes);
}

/* (session, call): holds up the session's later calls until that call has ended.
   (session): only marks its place in the queue. */
static PyObject *bind_event(PyObject *Py_UNUSED(module), PyObject *args) {
    static const hccl_call NOTHING = {.outcome = CALL_DONE};
    PyObject *session, *event = NULL;
    if (!PyArg_ParseTuple(args, "O|O!", &session, bound_call_type, &event)) {
        return NULL;
    }
    PyObject *bound = new_bound_call(session);
    if (bound) {
        call_of(bound)->event = event ? call_of(event) : &NOTHING;
        hold_object(&request_in(bound)->held, Py_XNewRef(event));
    }
    return bound;
}

static bool start_through_python(request *it) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *started = PyObject_CallNoArgs(it->starter);
    if (started) {
        it->running = handle_of(started);
    } else if (!from_python.exception) {
        PyErr_WriteUnraisable(it->starter);
    }
    Py_XDECREF(started);
    PyGILState_Release(gil);
    return started || refuse(HCCL_CALL_FAILED, "MPI could not start the call");
}

/* (session, a function that starts a nonblocking call of MPI's and keeps the request that it
   returns). Gives an MPI.Prequest. */
static PyObject *make_restartable(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *session, *starter;
    PyObject *bound =
        PyArg_ParseTuple(args, "OO", &session, &starter) ? new_bound_call(session) : NULL;
    if (!bound) {
        return NULL;
    }
    request *it = request_in(bound);
    it->starter = hold_object(&it->held, Py_NewRef(starter));
    it->start_in_mpi = start_through_python;
    PyObject *made = make_persistent(it) ? as_mpi4py_request(bound) : raise_refusal(NULL);
    Py_DECREF(bound);
    return made;
}

/* ---- Running ---- */

static const char *name_of_request(const request *it, const char *otherwise) {
    return it->call.event
               ? otherwise
               : hccl_constants.collective_names[it->call.arguments.signature.collective];
}

static PyObject *none_or_raise(bool succeeded) {
    return succeeded ? Py_NewRef(Py_None) : raise_refusal(NULL);
}

/* (a tuple of one or more idle calls[, whether to return an MPI.Request that ends with the last])
 */
static PyObject *launch(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *calls;
    int gets_handle = false;
    if (!PyArg_ParseTuple(args, "O!|p", &PyTuple_Type, &calls, &gets_handle)) {
        return NULL;
    }
    int count = PyTuple_Size(calls);
    request **requests = malloc(count * sizeof *requests);
    if (!requests) {
        return PyErr_NoMemory();
    }
    for (int i = 0; i < count; i++) {
        requests[i] = request_in(PyTuple_GetItem(calls, i));
        recall_streams(requests[i]->call.arguments.device_work, stream_of_python_array);
    }
    bool started;
    observed_call observed = enter_call(name_of_request(requests[count - 1], "launch"), 0);
    Py_BEGIN_ALLOW_THREADS
    started = start_requests(requests, count, gets_handle, ask_from_python);
    Py_END_ALLOW_THREADS
    leave_call(observed);
    free(requests);
    return started && gets_handle ? as_mpi4py_request(PyTuple_GetItem(calls, count - 1))
                                  : none_or_raise(started);
}

static PyObject *run(PyObject *self, PyObject *Py_UNUSED(none)) {
    bool succeeded;
    observed_call observed = enter_call(name_of_request(request_in(self), "run"), 0);
    Py_BEGIN_ALLOW_THREADS
    succeeded = run_request(request_in(self), ask_from_python);
    Py_END_ALLOW_THREADS
    leave_call(observed);
    return none_or_raise(succeeded);
}

PyObject *await_result(request *it) {
    bool has_ended = hccl_has_ended(&it->call);
    if (!has_ended) {
        Py_BEGIN_ALLOW_THREADS
        has_ended = await_request(it, ask_from_python);
        Py_END_ALLOW_THREADS
    }
    return none_or_raise(has_ended && has_succeeded(it, ask_from_python));
}

static PyObject *wait_for(PyObject *self, PyObject *Py_UNUSED(none)) {
    observed_call observed = enter_call("wait", 0);
    note_caller(request_in(self), true);
    PyObject *result = await_result(request_in(self));
    leave_call(observed);
    return result;
}

static PyObject *poll_once(PyObject *self, PyObject *Py_UNUSED(none)) {
    if (!hccl_has_ended(call_of(self))) {
        Py_BEGIN_ALLOW_THREADS
        hccl_test(call_of(self));
        Py_END_ALLOW_THREADS
    }
    return PyBool_FromLong(hccl_has_ended(call_of(self)));
}

static PyObject *wait_at_most(PyObject *self, PyObject *limit) {
    double seconds = PyFloat_AsDouble(limit);
    if (PyErr_Occurred()) {
        return NULL;
    }
    note_caller(request_in(self), true);
    Py_BEGIN_ALLOW_THREADS
    hccl_wait(call_of(self), seconds * SECOND);
    Py_END_ALLOW_THREADS
    return PyBool_FromLong(hccl_has_ended(call_of(self)));
}

static PyObject *sleep_a_while(PyObject *self, PyObject *Py_UNUSED(none)) {
    bool has_ended;
    Py_BEGIN_ALLOW_THREADS
    has_ended = hccl_sleep_until_ended(call_of(self), SECOND / 2);
    Py_END_ALLOW_THREADS
    return PyBool_FromLong(has_ended);
}

static PyObject *forget_its_streams(PyObject *self, PyObject *Py_UNUSED(none)) {
    forget_streams(call_of(self)->arguments.device_work);
    Py_RETURN_NONE;
}

static PyObject *make_average(PyObject *self, PyObject *Py_UNUSED(none)) {
    hccl_arguments *arguments = &call_of(self)->arguments;
    if (arguments->signature.op != HCCL_SUM || !hccl_find_divider(arguments->signature.dtype) ||
        arguments->output.has_gaps || arguments->moves_to_front) {
        refuse(HCCL_BAD_OP, "an average needs a sum of numbers, into a buffer with no gaps");
        return raise_refusal(NULL);
    }
    arguments->signature.op = HCCL_AVERAGE;
    Py_RETURN_NONE;
}

static PyObject *set_timeout(PyObject *self, PyObject *seconds) {
    call_of(self)->arguments.timeout = PyFloat_AsDouble(seconds);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *get_ended(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(hccl_has_ended(call_of(self)));
}

static PyObject *get_failed(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(call_of(self)->outcome == CALL_FAILED);
}

static PyObject *get_reason(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(request_in(self)->reason);
}

static PyObject *get_output(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(&call_of(self)->arguments.output);
}

static PyMethodDef methods[] = {
    {"run", run, METH_NOARGS, "Runs it as a blocking call."},
    {"wait", wait_for, METH_NOARGS, "Waits for a launched call, and raises its error."},
    {"wait_at_most", wait_at_most, METH_O, "Returns whether it has ended within those seconds."},
    {"sleep_a_while", sleep_a_while, METH_NOARGS, "Takes no core. Returns whether it has ended."},
    {"forget_streams", forget_its_streams, METH_NOARGS, "For one that is launched later."},
    {"make_average", make_average, METH_NOARGS, "Lets a sum be divided by the number of ranks."},
    {"set_timeout", set_timeout, METH_O, "In seconds, in place of the communicator's."},
    {"poll", poll_once, METH_NOARGS, "Advances all calls once; returns whether this one ended."},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "ended", .get = get_ended},
    {.name = "failed", .get = get_failed},
    {.name = "reason", .get = get_reason},
    {.name = "output_address", .get = get_output},
    {0},
};

static PyMethodDef functions[] = {
    {"bind", bind, METH_VARARGS, NULL},
    {"bind_batch", (PyCFunction)(void (*)(void))bind_batch, METH_FASTCALL, NULL},
    {"bind_buffer", bind_buffer, METH_VARARGS, NULL},
    {"bind_event", bind_event, METH_VARARGS, NULL},
    {"make_restartable", make_restartable, METH_VARARGS, NULL},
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
