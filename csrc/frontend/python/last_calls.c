#include "frontend/python/last_calls.h"

#include "frontend/python/user_memory.h"

/* All that a buffer's place in a call rests on, but for its address. */
typedef struct {
    PyObject *kind; /* An array's dtype, or else the argument itself. */
    int64_t elements;
    int flags;
} buffer_key;

typedef struct {
    PyObject *owners; /* Of all that is compared by its address. */
    PyObject *setup, *fast_plans, *op, *root, *plan;
    hccl_handle op_handle;
    buffer_key keys[2];
    int64_t bytes[2];
    int input, output; /* SEND or RECEIVE. */
    const hccl_plan *plan_data;
    hccl_arguments arguments;
} last_call;

static last_call last_calls[HCCL_COLLECTIVE_COUNT];

/* Returns the array's address, or NULL. */
static inline char *read_key(PyObject *buffer, buffer_key *key) {
    const numpy_array *array = as_array(buffer);
    *key = (buffer_key){buffer, -1, 0};
    if (!array) {
        return NULL;
    }
    *key = (buffer_key){array->dtype, 1, array->flags & (C_ORDER | WRITABLE)};
    for (int i = 0; i < array->dimension_count; i++) {
        key->elements *= array->dimensions[i];
    }
    return array->data;
}

static bool lie_apart(char *const addresses[2], const int64_t bytes[2]) {
    uintptr_t sent = (uintptr_t)addresses[SEND], received = (uintptr_t)addresses[RECEIVE];
    return sent < received ? sent + bytes[SEND] <= received : received + bytes[RECEIVE] <= sent;
}

bool repeat_last_call(const session *session, const given_call *given, prepared_call *prepared) {
    const last_call *last = &last_calls[given->collective];
    if (last->setup != session->setup || last->fast_plans != session->fast_plans ||
        last->root != given->values[ROOT] || last->op != given->values[OP] ||
        (last->op && last->op_handle != handle_of(last->op))) {
        return false;
    }
    char *addresses[2];
    for (int i = SEND; i <= RECEIVE; i++) {
        buffer_key key;
        addresses[i] = read_key(given->values[i], &key);
        if (key.kind != last->keys[i].kind || key.elements != last->keys[i].elements ||
            key.flags != last->keys[i].flags) {
            return false;
        }
    }
    if (!lie_apart(addresses, last->bytes)) {
        return false;
    }
    prepared->call.plan = last->plan_data;
    prepared->call.arguments = last->arguments;
    prepared->call.arguments.input.base = addresses[last->input];
    prepared->call.arguments.output.base = addresses[last->output];
    /* Nothing is held yet, so there is room. */
    hold_object(&prepared->held, Py_NewRef(last->plan));
    for (int i = SEND; i <= RECEIVE; i++) {
        hold_object(&prepared->held, Py_XNewRef(given->values[i]));
    }
    return true;
}

static bool is_plain(PyObject *buffer, const buffer_key *key, int64_t *bytes) {
    hccl_datatype element;
    if (!buffer || buffer == Py_None || buffer == known.in_place) {
        *bytes = 0;
        return true;
    }
    bool is_plain_array = key->flags & C_ORDER && describe_dtype(key->kind, &element);
    *bytes = is_plain_array ? key->elements * element.size : 0;
    return *bytes;
}

static PyObject *or_none(PyObject *object) { return object ? object : Py_None; }

void remember_call(const session *session, const given_call *given, const hccl_call *call,
                   PyObject *plan) {
    const hccl_arguments *arguments = &call->arguments;
    PyObject *op = given->values[OP], *root = given->values[ROOT];
    if (has_lengths(given->collective) || arguments->user_op || arguments->handed_over ||
        (root && !PyLong_CheckExact(root)) || (op && !PyObject_TypeCheck(op, known.op_type))) {
        return;
    }
    buffer_key keys[2];
    int64_t bytes[2];
    char *addresses[2];
    for (int i = SEND; i <= RECEIVE; i++) {
        addresses[i] = read_key(given->values[i], &keys[i]);
        if (!is_plain(given->values[i], &keys[i], &bytes[i])) {
            PyErr_Clear();
            return;
        }
    }
    if (!lie_apart(addresses, bytes)) {
        return;
    }
    PyObject *owners = PyTuple_Pack(7, session->setup, session->fast_plans, or_none(op),
                                    or_none(root), plan, or_none(keys[SEND].kind),
                                    or_none(keys[RECEIVE].kind));
    if (!owners) {
        PyErr_Clear();
        return;
    }
    last_call *last = &last_calls[given->collective];
    PyObject *forgotten = last->owners;
    *last = (last_call){
        owners, session->setup, session->fast_plans, op, root, plan, op ? handle_of(op) : 0,
        .keys = {keys[SEND], keys[RECEIVE]},
        .bytes = {bytes[SEND], bytes[RECEIVE]},
        .input = arguments->input.base == addresses[SEND] ? SEND : RECEIVE,
        .output = arguments->output.base == addresses[SEND] ? SEND : RECEIVE,
        .plan_data = call->plan,
        .arguments = *arguments,
    };
    Py_XDECREF(forgotten);
}
