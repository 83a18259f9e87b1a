#include "launch.h"

#include "datatype.h"
#include "engine.h"
#include "last_calls.h"

/* How often a long wait lets Python run signal handlers and look for the cause. */
static const int64_t ATTENTION_INTERVAL = 50 * MILLISECOND;

uint64_t hccl_size_class(hccl_collective collective, int ranks, uint64_t longest_block) {
    bool single_block = collective <= HCCL_BCAST || collective >= HCCL_SCAN;
    uint64_t bytes = has_pair_counts(collective) ? 0 : longest_block * (single_block ? 1 : ranks);
    return bytes <= 1 ? bytes : UINT64_C(2) << (63 - __builtin_clzll(bytes - 1));
}

hccl_op_kind hccl_kind_of_op(const hccl_arguments *arguments) {
    if (!arguments->user_op) {
        return HCCL_KERNEL_OR_NO_OP;
    }
    return arguments->signature.op == HCCL_USER_OP ? HCCL_COMMUTES : HCCL_DOES_NOT_COMMUTE;
}

uint64_t hccl_plan_key(hccl_collective collective, int root, bool in_place, hccl_op_kind op,
                       uint64_t size_class) {
    return (uint64_t)root << 15 | op << 13 | __builtin_ffsll(size_class) << 6 |
           collective << 1 | in_place;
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

/* Returns the plan, or the reason why MPI runs such calls, or NULL. */
static PyObject *hold_plan(session *session, prepared_call *prepared, hccl_signature signature,
                           bool in_place) {
    const hccl_arguments *arguments = &prepared->call.arguments;
    int ranks = session->comm->settings.size;
    uint64_t size = hccl_size_class(signature.collective, ranks, arguments->longest_block);
    uint64_t key = hccl_plan_key(signature.collective, signature.root, in_place,
                                 hccl_kind_of_op(arguments), size);
    return hold_object(&prepared->held,
                       Py_XNewRef(find_plan(session->fast_plans, signature.collective, key)));
}

/* What runs here first is a barrier, which compares the signatures. */
static bool hand_over(session *session, prepared_call *prepared) {
    hccl_signature signature = prepared->call.arguments.signature;
    prepared->call.arguments = (hccl_arguments){
        .signature = {0, signature.root, signature.collective, .op = signature.op},
        .handed_over = true,
    };
    PyObject *plan =
        hold_plan(session, prepared, (hccl_signature){.collective = HCCL_BARRIER}, false);
    prepared->call.plan = plan ? (const hccl_plan *)PyBytes_AsString(plan) : NULL;
    return plan && session->comm->settings.checks_signatures;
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
    PyObject *plan = hold_plan(session, prepared, arguments->signature, in_place);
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
    call->engine = session->comm->settings.blocking_engine;
    call->fast = true;
    call->nonblocking = false;
    call->plan = NULL;
    call->event = NULL;
    call->grequest = NULL;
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
                        : read_arguments(session->comm, given, arguments, &in_place, held);
    return (was_read && take_plan(session, given, prepared, in_place)) || decline(prepared);
}

bool prepare_batch(session *session, hccl_collective name, PyObject *sends, PyObject *receives,
                   prepared_call *prepared) {
    begin_preparing(session, prepared);
    return read_batch_arguments(session->comm, name, sends, receives, &prepared->call.arguments,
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
    for (bool ended = !submit && has_ended(call); !ended; submit = false) {
        Py_BEGIN_ALLOW_THREADS
        if (submit) {
            engine_submit(&call, 1);
        }
        ended = engine_wait(call, ATTENTION_INTERVAL);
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
