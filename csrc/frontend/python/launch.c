#include "frontend/python/launch.h"

#include "frontend/python/last_calls.h"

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

/* Returns the plan, or the reason why MPI runs such calls, or NULL. */
static PyObject *hold_plan(session *session, prepared_call *prepared, bool in_place) {
    const hccl_arguments *arguments = &prepared->call.arguments;
    uint64_t key = plan_key_of(arguments, session->settings->size, in_place);
    PyObject *plan = find_plan(session->fast_plans, arguments->signature.collective, key);
    return hold_object(&prepared->held, Py_XNewRef(plan));
}

/* What runs here first is a barrier, which compares the signatures. */
static bool hand_over(session *session, prepared_call *prepared) {
    hccl_arguments *arguments = &prepared->call.arguments;
    hccl_signature signature = arguments->signature;
    describe_hand_over(arguments, signature.collective, signature.root, signature.op);
    PyObject *plan = hold_plan(session, prepared, false);
    prepared->call.plan = plan ? (const hccl_plan *)PyBytes_AsString(plan) : NULL;
    return plan && session->settings->checks_signatures;
}

static bool take_plan(session *session, const given_call *given, prepared_call *prepared,
                      bool in_place) {
    const hccl_arguments *arguments = &prepared->call.arguments;
    if (arguments->handed_over) {
        return hand_over(session, prepared);
    }
    if (is_neighborhood(given->collective)) {
        prepared->call.plan = neighbor_plan(session->neighborhood, given->collective);
        return true;
    }
    PyObject *plan = hold_plan(session, prepared, in_place);
    if (!plan) {
        return false;
    }
    if (!PyBytes_CheckExact(plan)) {
        prepared->reason = plan;
        return hand_over(session, prepared);
    }
    prepared->call.plan = (const hccl_plan *)PyBytes_AsString(plan);
    remember_call(session, given, &prepared->call, plan);
    return true;
}

static void begin_preparing(session *session, prepared_call *prepared) {
    hccl_call *call = &prepared->call;
    call->comm = session->comm;
    call->engine = session->settings->blocking_engine;
    call->fast = true;
    call->nonblocking = false;
    call->plan = NULL;
    call->event = NULL;
    prepared->reason = NULL;
    hold_nothing(&prepared->held);
}

static bool decline(prepared_call *prepared) {
    PyErr_Clear();
    release_held(&prepared->held);
    return false;
}

bool prepare_call(session *session, const given_call *given, prepared_call *prepared) {
    hccl_arguments *arguments = &prepared->call.arguments;
    held_resources *held = &prepared->held;
    bool in_place = false;
    begin_preparing(session, prepared);
    if (repeat_last_call(session, given, prepared)) {
        return true;
    }
    bool was_read = is_neighborhood(given->collective)
                        ? session->neighborhood &&
                              read_neighbor_arguments(session->neighborhood, given, arguments, held)
                        : read_arguments(session->settings, given, arguments, &in_place, held);
    return (was_read && take_plan(session, given, prepared, in_place)) || decline(prepared);
}

bool prepare_batch(session *session, hccl_collective name, PyObject *sends, PyObject *receives,
                   prepared_call *prepared) {
    begin_preparing(session, prepared);
    return read_batch_arguments(session->settings, name, sends, receives, &prepared->call.arguments,
                                &prepared->held) ||
           decline(prepared);
}

static bool call_session(session *session, const char *method, PyObject *argument) {
    PyObject *result =
        PyObject_CallMethod((PyObject *)session, method, argument ? "(O)" : NULL, argument);
    Py_XDECREF(result);
    return result;
}

/* The exception stays set. The call has left the queue by the time this returns. */
static void abandon_call(session *session, PyObject *(*owners)(void *), void *context) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    Py_BEGIN_ALLOW_THREADS
    hccl_comm_fail(session->comm);
    Py_END_ALLOW_THREADS
    PyObject *kept = owners(context);
    if (!kept || !call_session(session, "interrupted", kept)) {
        PyErr_WriteUnraisable((PyObject *)session);
    }
    Py_XDECREF(kept);
    PyErr_Restore(type, exception, traceback);
}

bool complete_call(session *session, hccl_call *call, bool submit, PyObject *(*owners)(void *),
                   void *context) {
    for (bool ended = !submit && hccl_has_ended(call); !ended; submit = false) {
        Py_BEGIN_ALLOW_THREADS
        if (submit) {
            hccl_submit(&call, 1, NULL);
        }
        ended = hccl_wait(call, ATTENTION_INTERVAL);
        Py_END_ALLOW_THREADS
        if (!ended && (PyErr_CheckSignals() || !call_session(session, "attend", NULL))) {
            abandon_call(session, owners, context);
            return false;
        }
    }
    if (call->outcome != CALL_FAILED) {
        return true;
    }
    PyObject *kept = call->began ? owners(context) : Py_NewRef(Py_None);
    if (kept) {
        call_session(session, "raise_failure", kept);
        Py_DECREF(kept);
    }
    return false;
}
