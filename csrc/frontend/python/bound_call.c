#include "frontend/python/bound_call.h"

#include <stdlib.h>

#include "frontend/python/user_ops.h"

/* It can outlive its Python object: the engine needs a queued call and all that it points to. */
typedef struct call_record {
    prepared_call prepared;
    session *session;
    PyObject *owners;
    uint64_t key; /* The communicator's at the launch. Resuming changes it. */
    bool awaits_caller; /* It was launched, and no one has waited for it here. */
    struct mpi_grequest *held_request;
    struct call_record *next_parked;
} call_record;

typedef struct {
    PyObject base;
    call_record *record;
} bound_call;

static PyTypeObject *bound_call_type;

static hccl_call *call_of(PyObject *self) { return &((bound_call *)self)->record->prepared.call; }

/* ---- Lifetime ---- */

/* The records whose Python objects are gone. */
static struct {
    call_record *latest;
    size_t count, next_sweep_at;
    bool is_releasing;
} parked;

static bool is_needed(const call_record *record) {
    const hccl_call *call = &record->prepared.call;
    /* MPI may read a failed call's buffers until the communicator is resumed. */
    return !hccl_has_ended(call) || (call->outcome == CALL_FAILED && call->began &&
                                     record->key == hccl_comm_key(call->comm));
}

static void note_caller(call_record *record, bool waited_here) {
    if (record->awaits_caller) {
        hccl_note_caller(waited_here);
    }
    record->awaits_caller = false;
}

static void release(call_record *record) {
    note_caller(record, false);
    release_held(&record->prepared.held);
    hccl_release_request(record->held_request);
    Py_XDECREF(record->owners);
    Py_DECREF(record->session);
    free(record);
}

static void park(call_record *record) {
    record->next_parked = parked.latest;
    parked.latest = record;
    parked.count++;
}

/* Stops at the first that is needed. It does not nest: a chain of events can be very long. */
static void release_latest(void) {
    if (parked.is_releasing) {
        return;
    }
    parked.is_releasing = true;
    while (parked.latest && !is_needed(parked.latest)) {
        call_record *record = parked.latest;
        parked.latest = record->next_parked;
        parked.count--;
        release(record);
    }
    parked.next_sweep_at = smaller(parked.next_sweep_at, 2 * parked.count);
    parked.is_releasing = false;
}

/* Releasing can run any Python, which may come back here: so it comes last. The order is kept, or
   a failed call that stays for long would hide later ones from `release_latest`. */
static void sweep(void) {
    call_record *ended = NULL;
    for (call_record **link = &parked.latest, *record; (record = *link);) {
        if (is_needed(record)) {
            link = &record->next_parked;
        } else {
            *link = record->next_parked;
            record->next_parked = ended;
            ended = record;
            parked.count--;
        }
    }
    parked.next_sweep_at = 2 * parked.count;
    for (call_record *next; ended; ended = next) {
        next = ended->next_parked;
        release(ended);
    }
}

static PyObject *release_ended(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    sweep();
    Py_RETURN_NONE;
}

static void deallocate(PyObject *self) {
    park(((bound_call *)self)->record);
    release_latest();
    PyObject_Free(self);
    Py_DECREF(bound_call_type);
}

/* ---- Making ---- */

static PyObject *blank_call(session *session, PyObject *owners) {
    call_record *record = calloc(1, sizeof *record);
    bound_call *bound = record ? PyObject_New(bound_call, bound_call_type) : NULL;
    if (!bound) {
        free(record);
        return PyErr_NoMemory();
    }
    record->prepared.call.comm = session->comm;
    hold_nothing(&record->prepared.held);
    record->session = session;
    Py_INCREF((PyObject *)session);
    record->owners = Py_XNewRef(owners);
    bound->record = record;
    return (PyObject *)bound;
}

prepared_call *prepared_in(PyObject *bound) { return &((bound_call *)bound)->record->prepared; }

static PyObject *none_in_place_of(PyObject *bound) {
    Py_DECREF(bound);
    Py_RETURN_NONE;
}

static void free_keeper(void *datatype) { hccl_free_datatype((hccl_handle)datatype); }

/* The caller may free the datatype that a user's op is to be called with. */
static bool keep_user_datatype(prepared_call *prepared) {
    const hccl_datatype *datatype = prepared->call.arguments.user_datatype;
    hccl_handle keeper;
    return !datatype || datatype->predefined ||
           (!hccl_keep_datatype(datatype->handle, &keeper) &&
            hold(&prepared->held, free_keeper, (void *)keeper));
}

PyObject *bind_arguments(session *session, const given_call *given) {
    PyObject *bound = blank_call(session, NULL);
    return !bound || (prepare_call(session, given, prepared_in(bound)) &&
                      keep_user_datatype(prepared_in(bound)))
               ? bound
               : none_in_place_of(bound);
}

/* A session, and the fields of hccl_mpi.arguments.calls.Invocation. Returns None where the reader
   declines, and for what goes to MPI. */
static PyObject *bind_common(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 3 + PARAMETER_COUNT) {
        return PyErr_Format(PyExc_TypeError, "bind_common got %zd arguments", count);
    }
    given_call given = {.collective = PyLong_AsLong(args[1]),
                        .is_typed = args[count - 1] == Py_True};
    for (int i = 0; i < PARAMETER_COUNT; i++) {
        given.values[i] = i == COUNTS && args[2 + i] == Py_None ? NULL : args[2 + i];
    }
    PyObject *bound = bind_arguments((session *)args[0], &given);
    bool goes_to_mpi = bound && bound != Py_None && call_of(bound)->arguments.handed_over;
    return goes_to_mpi ? none_in_place_of(bound) : bound;
}

/* (session, name, sends, receives). Returns None where the reader declines. */
static PyObject *bind_batch(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 4) {
        return PyErr_Format(PyExc_TypeError, "bind_batch got %zd arguments", count);
    }
    session *owner = (session *)args[0];
    PyObject *bound = blank_call(owner, NULL);
    return !bound || prepare_batch(owner, PyLong_AsLong(args[1]), args[2], args[3],
                                   prepared_in(bound))
               ? bound
               : none_in_place_of(bound);
}

/* (session, a plan or None, an hccl_arguments as a buffer, the owners of all that it points to,
   a user's op if it has one) */
static PyObject *bind_checked(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *owner, *plan, *owners, *op = Py_None;
    Py_buffer arguments;
    if (!PyArg_ParseTuple(args, "OOy*O|O", &owner, &plan, &arguments, &owners, &op)) {
        return NULL;
    }
    PyObject *bound = blank_call((session *)owner, args);
    if (bound) {
        call_of(bound)->plan = plan == Py_None ? NULL : (const hccl_plan *)PyBytes_AsString(plan);
        call_of(bound)->arguments = *(hccl_arguments *)arguments.buf;
        prepared_call *prepared = prepared_in(bound);
        if ((op != Py_None && !hold_op(op, &prepared->call.arguments, &prepared->held)) ||
            !keep_user_datatype(prepared)) {
            Py_DECREF(bound);
            bound = PyErr_NoMemory();
        }
    }
    PyBuffer_Release(&arguments);
    return bound;
}

/* (session, call): holds up the session's later calls until that call has ended.
   (session): only marks its place in the queue. */
static PyObject *bind_event(PyObject *Py_UNUSED(module), PyObject *args) {
    static const hccl_call NOTHING = {.outcome = CALL_DONE};
    PyObject *owner, *event = NULL;
    if (!PyArg_ParseTuple(args, "O|O!", &owner, bound_call_type, &event)) {
        return NULL;
    }
    PyObject *bound = blank_call((session *)owner, event);
    if (bound) {
        call_of(bound)->event = event ? call_of(event) : &NOTHING;
    }
    return bound;
}

/* ---- Running ---- */

static hccl_call *as_nonblocking(PyObject *bound) {
    hccl_call *call = call_of(bound);
    call_record *record = ((bound_call *)bound)->record;
    note_caller(record, false);
    record->awaits_caller = true;
    record->key = hccl_comm_key(call->comm);
    call->engine = record->session->settings->nonblocking_engine;
    call->nonblocking = true;
    return call;
}

/* With `request`, that receives the handle of an MPI request which ends with the last call. */
static bool submit_all(hccl_call **calls, int count, hccl_handle *request) {
    if (parked.count > parked.next_sweep_at) {
        sweep();
    }
    bool submitted;
    Py_BEGIN_ALLOW_THREADS
    submitted = hccl_submit(calls, count, request);
    Py_END_ALLOW_THREADS
    return submitted || PyErr_NoMemory();
}

bool launch_one(PyObject *bound, hccl_handle *request) {
    hccl_call *call = as_nonblocking(bound);
    return submit_all(&call, 1, request);
}

/* (a tuple of one or more idle calls, whether to return the handle of a request) */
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
        calls[i] = as_nonblocking(PyTuple_GetItem(bound, i));
    }
    hccl_handle request = 0;
    bool submitted = submit_all(calls, count, with_request ? &request : NULL);
    free(calls);
    return submitted ? PyLong_FromSize_t(request) : NULL;
}

static PyObject *itself(void *self) { return Py_NewRef((PyObject *)self); }

static PyObject *complete(PyObject *self, bool submit) {
    session *session = ((bound_call *)self)->record->session;
    if (!submit && call_of(self)->outcome == CALL_FAILED &&
        ((bound_call *)self)->record->key != hccl_comm_key(call_of(self)->comm)) {
        return PyObject_CallMethod((PyObject *)session, "raise_earlier_failure", NULL);
    }
    if (!complete_call(session, call_of(self), submit, itself, self)) {
        return NULL;
    }
    release_latest();
    Py_RETURN_NONE;
}

static PyObject *run(PyObject *self, PyObject *Py_UNUSED(none)) {
    call_of(self)->engine = ((bound_call *)self)->record->session->settings->blocking_engine;
    return complete(self, true);
}

static PyObject *wait_for(PyObject *self, PyObject *Py_UNUSED(none)) {
    note_caller(((bound_call *)self)->record, true);
    return complete(self, false);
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
    note_caller(((bound_call *)self)->record, true);
    Py_BEGIN_ALLOW_THREADS
    hccl_wait(call_of(self), seconds * SECOND);
    Py_END_ALLOW_THREADS
    return PyBool_FromLong(hccl_has_ended(call_of(self)));
}

static PyObject *sleep_until_ended(PyObject *self, PyObject *Py_UNUSED(none)) {
    Py_BEGIN_ALLOW_THREADS
    while (!hccl_sleep_until_ended(call_of(self), SECOND / 2)) {
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *hold_request(PyObject *self, PyObject *Py_UNUSED(none)) {
    call_record *record = ((bound_call *)self)->record;
    hccl_release_request(record->held_request);
    record->held_request = hccl_hold_request(call_of(self));
    Py_RETURN_NONE;
}

static PyObject *get_request_was_freed(PyObject *self, void *Py_UNUSED(closure)) {
    const struct mpi_grequest *held = ((bound_call *)self)->record->held_request;
    return PyBool_FromLong(held && hccl_request_was_freed(held));
}

static PyObject *get_ended(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(hccl_has_ended(call_of(self)));
}

static PyObject *get_failed(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(call_of(self)->outcome == CALL_FAILED);
}

static PyMethodDef methods[] = {
    {"run", run, METH_NOARGS, "Runs it as a blocking call."},
    {"wait", wait_for, METH_NOARGS, "Waits for a launched call, and raises its error."},
    {"wait_at_most", wait_at_most, METH_O, "Returns whether it has ended within those seconds."},
    {"sleep_until_ended", sleep_until_ended, METH_NOARGS, "For a thread that must take no core."},
    {"poll", poll_once, METH_NOARGS, "Advances all calls once; returns whether this one ended."},
    {"hold_request", hold_request, METH_NOARGS, "Right after a launch, for `request_was_freed`."},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "ended", .get = get_ended},
    {.name = "failed", .get = get_failed},
    {.name = "request_was_freed", .get = get_request_was_freed},
    {0},
};

static PyMethodDef functions[] = {
    {"bind_common", (PyCFunction)(void (*)(void))bind_common, METH_FASTCALL, NULL},
    {"bind_batch", (PyCFunction)(void (*)(void))bind_batch, METH_FASTCALL, NULL},
    {"bind_checked", bind_checked, METH_VARARGS, NULL},
    {"bind_event", bind_event, METH_VARARGS, NULL},
    {"launch", launch, METH_VARARGS, NULL},
    {"release_ended", release_ended, METH_NOARGS, NULL},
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
