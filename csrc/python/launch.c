#include "launch.h"

#include "engine.h"

/* How often a long wait lets Python run signal handlers and look for the cause. */
static const int64_t ATTENTION_INTERVAL = 50 * MILLISECOND;

uint64_t hccl_size_class(hccl_collective collective, int ranks, uint64_t longest_block) {
    bool single_block = collective <= HCCL_BCAST || collective >= HCCL_SCAN;
    uint64_t bytes = has_pair_counts(collective) ? 0 : longest_block * (single_block ? 1 : ranks);
    return bytes <= 1 ? bytes : UINT64_C(2) << (63 - __builtin_clzll(bytes - 1));
}

uint64_t hccl_plan_key(hccl_collective collective, int root, bool in_place, uint64_t size_class) {
    return (uint64_t)root << 13 | __builtin_ffsll(size_class) << 6 | collective << 1 | in_place;
}

/* Making an int takes as long as the look-up, and the last key usually comes again. */
static PyObject *find_plan(PyObject *plans, hccl_collective collective, uint64_t key) {
    static struct {
        uint64_t number;
        PyObject *object;
    } last_keys[HCCL_COLLECTIVE_COUNT];
    if (!last_keys[collective].object || last_keys[collective].number != key) {
        Py_XDECREF(last_keys[collective].object);
        last_keys[collective].object = PyLong_FromUnsignedLongLong(key);
        last_keys[collective].number = key;
    }
    return last_keys[collective].object ? PyDict_GetItem(plans, last_keys[collective].object)
                                        : NULL;
}

bool prepare_call(PyObject *route, hccl_collective collective, PyObject *const *given,
                  prepared_call *prepared) {
    hccl_comm *comm = PyLong_AsVoidPtr(PyTuple_GetItem(route, ROUTE_COMM));
    hccl_call *call = &prepared->call;
    bool in_place;
    call->comm = comm;
    call->engine = comm->settings.blocking_engine;
    call->fast = true;
    call->nonblocking = false;
    call->promise = NULL;
    if (!read_arguments(comm, collective, given, &call->arguments, &in_place, &prepared->held)) {
        return false;
    }
    uint64_t size = hccl_size_class(collective, comm->settings.size, call->arguments.longest_block);
    uint64_t key = hccl_plan_key(collective, call->arguments.signature.root, in_place, size);
    prepared->plan = find_plan(PyTuple_GetItem(route, ROUTE_PLANS), collective, key);
    if (!prepared->plan) {
        PyErr_Clear();
        release_buffers(&prepared->held);
        return false;
    }
    call->plan = (const hccl_plan *)PyBytes_AsString(Py_NewRef(prepared->plan));
    return true;
}

void release_call(prepared_call *prepared) {
    release_buffers(&prepared->held);
    Py_CLEAR(prepared->plan);
}

static bool call_session(PyObject *route, const char *method, PyObject *argument) {
    PyObject *session = PyTuple_GetItem(route, ROUTE_SESSION);
    PyObject *result = PyObject_CallMethod(session, method, argument ? "(O)" : NULL, argument);
    Py_XDECREF(result);
    return result;
}

/* The exception stays set. The call has left the queue by the time this returns. */
static void give_up(PyObject *route, hccl_comm *comm, PyObject *(*belongings)(void *),
                    void *context) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    Py_BEGIN_ALLOW_THREADS
    hccl_comm_fail(comm);
    Py_END_ALLOW_THREADS
    PyObject *kept = belongings(context);
    if (!kept || !call_session(route, "interrupted", kept)) {
        PyErr_WriteUnraisable(route);
    }
    Py_XDECREF(kept);
    PyErr_Restore(type, exception, traceback);
}

bool complete_call(PyObject *route, hccl_call *call, bool submit, PyObject *(*belongings)(void *),
                   void *context) {
    for (bool ended = !submit && has_ended(call); !ended; submit = false) {
        Py_BEGIN_ALLOW_THREADS
        if (submit) {
            engine_submit(&call, 1);
        }
        ended = engine_wait(call, ATTENTION_INTERVAL);
        Py_END_ALLOW_THREADS
        if (!ended && (PyErr_CheckSignals() || !call_session(route, "attend", NULL))) {
            give_up(route, call->comm, belongings, context);
            return false;
        }
    }
    if (call->outcome != CALL_FAILED) {
        return true;
    }
    PyObject *kept = call->began ? belongings(context) : Py_NewRef(Py_None);
    if (kept) {
        call_session(route, "raise_failure", kept);
        Py_DECREF(kept);
    }
    return false;
}
