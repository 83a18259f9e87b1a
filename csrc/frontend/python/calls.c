#include "frontend/python/calls.h"

#include <stdio.h>
#include <stdlib.h>

#include "frontend/python/buffer_spec.h"
#include "frontend/python/user_ops.h"
#include "to_python/callbacks.h"

_Static_assert((int)SEND == SENT && (int)RECEIVE == RECEIVED, "either indexes a call's buffers");

/* ---- Collectives ---- */

static bool read_buffer(given_call *given, const buffer_form *form, call_buffer *buffer,
                        held_resources *held) {
    PyObject *const *values = ((python_call *)given)->values;
    bool has_shared_counts = given->collective == HCCL_REDUCE_SCATTER && form->role != ONE_BLOCK;
    return read_buffer_spec(values[form->side], form, has_shared_counts ? values[COUNTS] : NULL,
                            buffer, held);
}

static bool hold_user_op(given_call *given, hccl_arguments *arguments, held_resources *held) {
    return hold_python_op(((python_call *)given)->values[OP], arguments, held);
}

/* Returns whether the buffer is a plain array, or none at all. */
static bool add_to_key(PyObject *buffer, int side, call_key *key) {
    const numpy_array *array = buffer ? as_array(buffer) : NULL;
    if (!array) {
        return !buffer || buffer == Py_None || buffer == known.in_place;
    }
    const element_type *elements = describe_dtype(array->dtype);
    if (!elements || *elements->name || !(array->flags & C_ORDER) || is_array_with_stream(buffer)) {
        PyErr_Clear();
        return false;
    }
    key->addresses[side] = array->data;
    key->words[2 + side] = element_count(array);
    key->words[4 + side] =
        elements->type.size << 16 | (array->flags & WRITABLE) | elements->type.element << 1 | true;
    return true;
}

static bool read_root_and_op(python_call *call) {
    given_call *given = &call->given;
    PyObject *root = call->values[ROOT], *op = call->values[OP];
    if (root && !read_integer(root, &given->root)) {
        return refuse_object(HCCL_BAD_TYPE, "root is %.80R, expected an integer", root);
    }
    if (given->root == LARGEST_NUMBER) {
        return refuse_object(HCCL_BAD_ROOT, "root is %R, expected 0 to the last rank", root);
    }
    if (op && !PyObject_TypeCheck(op, known.op_type)) {
        return refuse_object(HCCL_BAD_OP, "op is %.80R, expected an MPI.Op such as MPI.SUM", op);
    }
    given->op = op ? handle_of(op) : 0;
    return true;
}

bool prepare_call(request *it, python_call *call) {
    given_call *given = &call->given;
    PyObject *const *values = call->values;
    if (!read_root_and_op(call)) {
        return false;
    }
    /* The last word tells it from a key of compiled code's. */
    call_key key = {.words = {(uint64_t)given->root << 8 | given->collective, given->op,
                              [6] = 1 + (uint64_t)given->operator_number}};
    bool is_plain =
        add_to_key(values[SEND], SEND, &key) && add_to_key(values[RECEIVE], RECEIVE, &key);
    if (is_plain && recall_call(it->comm, &key, &it->call, &it->held)) {
        /* Only the plan is held yet, so there is room. */
        hold_object(&it->held, Py_XNewRef(values[SEND]));
        hold_object(&it->held, Py_XNewRef(values[RECEIVE]));
        return true;
    }
    PyObject *omissible = values[omissible_buffer(given->collective)];
    given->omits_a_buffer = omissible && is_in_place(omissible);
    given->read_buffer = read_buffer;
    given->hold_user_op = hold_user_op;
    return prepare_request(it, given, is_plain ? &key : NULL, ask_from_python);
}

/* ---- Batches ---- */

bool read_one_block(const char *name, PyObject *specification, bool writable, call_buffer *buffer,
                    held_resources *held) {
    const buffer_form form = {.role = ONE_BLOCK, .block_count = 1, .is_written = writable};
    buffer->name = name;
    buffer->may_leave_view = buffer->memory.is_foreign = false;
    return read_buffer_spec(specification, &form, NULL, buffer, held) ||
           (buffer->memory.is_foreign &&
            refuse(HCCL_NOT_ON_HOST, "%s is a device buffer, expected host memory or CUDA's",
                   name));
}

static const char *const LIST_NAMES[] = {"receives", "sends"};

/* Formatting a name takes as long as reading the buffer, so the first ones are kept. */
static const char *name_of_transfer(bool sending, int number, held_resources *held) {
    enum { KEPT = 64, BYTES = 24 };
    static char kept[2][KEPT][BYTES];
    char *name = number < KEPT ? kept[sending][number] : hold_memory(held, BYTES);
    if (name && (number >= KEPT || !*name)) {
        snprintf(name, BYTES, "%s[%d]", LIST_NAMES[sending], number);
    }
    return name;
}

static bool read_transfers(request *it, PyObject *pairs, Py_ssize_t size, bool sending,
                           given_transfer *transfers, int *count) {
    for (int number = 0; number < size; number++) {
        const char *name = name_of_transfer(sending, number, &it->held);
        PyObject *pair = item(pairs, number);
        int64_t peer;
        if (!name || sequence_size(pair) != 2) {
            return name && refuse_object(HCCL_BAD_TYPE,
                                         "%s is %.80R, expected a pair (buffer, rank)", name, pair);
        }
        if (!read_integer(item(pair, 1), &peer)) {
            return refuse_object(HCCL_BAD_TYPE, "the rank of %s is %.80R, expected an integer",
                                 name, item(pair, 1));
        }
        if (peer == mpi.proc_null) {
            continue;
        }
        if (peer < 0 || peer >= it->comm->settings->size) {
            return refuse(HCCL_BAD_RANK, "%s names rank %ld, expected 0 to %d", name, peer,
                          it->comm->settings->size - 1);
        }
        given_transfer *transfer = &transfers[(*count)++];
        transfer->peer = peer;
        transfer->number = number;
        transfer->sending = sending;
        if (!read_one_block(name, item(pair, 0), !sending, &transfer->buffer, &it->held)) {
            return false;
        }
    }
    return true;
}

bool prepare_batch(request *it, hccl_collective name, PyObject *sends, PyObject *receives) {
    PyObject *lists[] = {receives, sends};
    Py_ssize_t sizes[2];
    for (int sending = 0; sending < 2; sending++) {
        PyObject *given = lists[sending];
        if (sequence_size(given) < 0 &&
            !(lists[sending] = hold_object(&it->held, PySequence_List(given)))) {
            return PyErr_ExceptionMatches(PyExc_TypeError) &&
                   refuse_object(HCCL_BAD_TYPE, "%s is %.80R, expected a list of (buffer, rank)",
                                 LIST_NAMES[sending], given);
        }
        sizes[sending] = Py_SIZE(lists[sending]);
    }
    given_transfer few[8], *transfers = few;
    int count = 0;
    if (sizes[0] + sizes[1] > 8 && !(transfers = malloc((sizes[0] + sizes[1]) * sizeof *few))) {
        return refuse_for_memory();
    }
    bool fits = read_transfers(it, lists[true], sizes[true], true, transfers, &count) &&
                read_transfers(it, lists[false], sizes[false], false, transfers, &count) &&
                check_batch(it->comm, name, transfers, count, &it->call.arguments, &it->held);
    free(transfers == few ? NULL : transfers);
    return fits;
}
