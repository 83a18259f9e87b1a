#include "frontend/python/calls.h"

#include <stdio.h>
#include <stdlib.h>

#include "frontend/python/buffer_spec.h"
#include "frontend/python/user_ops.h"
#include "to_python/callbacks.h"

_Static_assert((int)SEND == SENT && (int)RECEIVE == RECEIVED, "either indexes a call's buffers");

/* ---- What the checker calls back ---- */

static bool read_buffer(given_call *given, const buffer_form *form, call_buffer *buffer,
                        held_resources *held) {
    PyObject *const *values = ((python_call *)given)->values;
    bool has_shared_counts = given->collective == HCCL_REDUCE_SCATTER && form->role != ONE_BLOCK;
    buffer_form own_form = *form;
    /* mpi4py does not know [MPI.IN_PLACE, ...] for what it is, and so counts as if out of place. */
    own_form.is_first_block = given->collective == HCCL_REDUCE_SCATTER_BLOCK &&
                              given->omits_a_buffer && values[SEND] != known.in_place &&
                              values[SEND] != Py_None;
    buffer->may_leave_view |= own_form.is_first_block;
    return read_buffer_spec(values[form->side], &own_form,
                            has_shared_counts ? values[COUNTS] : NULL, buffer, held);
}

static bool hold_user_op(given_call *given, hccl_arguments *arguments, held_resources *held) {
    return hold_python_op(((python_call *)given)->values[OP], arguments, held);
}

/* ---- The key of a recent call ---- */

/* Each side has a word for its length, its form and its datatype, and half of one for its count.
   The last word is never 0, which tells the key from those of compiled code. */
enum { LENGTH_WORD = 2, FORM_WORD = 4, DATATYPE_WORD = 6, COUNTS_WORD = 8, OPERATOR_WORD = 9 };
enum { IS_ARRAY = 1 << 16, IS_BYTES = 1 << 17 };

/* These return whether the buffer is plain. */

static bool add_memory_to_key(PyObject *memory, int side, call_key *key) {
    const numpy_array *array = as_array(memory);
    if (array) {
        const element_type *elements = describe_dtype(array->dtype);
        if (!elements || *elements->name || !(array->flags & C_ORDER) ||
            is_array_with_stream(memory)) {
            PyErr_Clear();
            return false;
        }
        key->addresses[side] = array->data;
        key->words[LENGTH_WORD + side] = element_count(array);
        key->words[FORM_WORD + side] = (uintptr_t)elements->type.size << 20 | IS_ARRAY |
                                       (array->flags & WRITABLE) | elements->type.element;
        return true;
    }
    bool is_writable = PyByteArray_CheckExact(memory);
    if (!is_writable && !PyBytes_CheckExact(memory)) {
        return false;
    }
    key->addresses[side] = is_writable ? PyByteArray_AsString(memory) : PyBytes_AsString(memory);
    key->words[LENGTH_WORD + side] = Py_SIZE(memory);
    key->words[FORM_WORD + side] = IS_BYTES | (is_writable ? WRITABLE : 0);
    return true;
}

/* [memory, datatype] or [memory, count, datatype]. */
static bool add_list_to_key(PyObject *list, Py_ssize_t size, int side, call_key *key) {
    if ((size != 2 && size != 3) || !Py_IS_TYPE(item(list, size - 1), known.datatype_type)) {
        return false;
    }
    if (size == 3) {
        int64_t count;
        if (!PyLong_CheckExact(item(list, 1)) || !read_integer(item(list, 1), &count) ||
            count < 0 || count > INT32_MAX) {
            return false;
        }
        key->words[COUNTS_WORD] |= (uint64_t)(count + 1) << 32 * side;
    }
    key->words[DATATYPE_WORD + side] = handle_of(item(list, size - 1));
    return true;
}

/* `*memory` becomes the object that has the data, if there is one. */
static bool add_to_key(PyObject *buffer, int side, call_key *key, PyObject **memory) {
    if (!buffer || buffer == Py_None || buffer == known.in_place) {
        return true;
    }
    Py_ssize_t size = sequence_size(buffer);
    if (size >= 0 && !add_list_to_key(buffer, size, side, key)) {
        return false;
    }
    *memory = size >= 0 ? item(buffer, 0) : buffer;
    return add_memory_to_key(*memory, side, key);
}

/* A view keeps a bytearray from being resized. */
static bool hold_recalled(PyObject *memory, held_resources *held) {
    return !memory || (PyByteArray_CheckExact(memory) ? !!hold_view(memory, PyBUF_SIMPLE, held)
                                                      : !!hold_object(held, Py_NewRef(memory)));
}

/* ---- Preparing a collective ---- */

/* mpi4py takes any number, as in `root=size / 2`. */
static bool read_root(PyObject *root, int64_t *value) {
    if (PyLong_CheckExact(root) || !PyNumber_Check(root)) {
        return read_integer(root, value);
    }
    PyObject *whole = PyNumber_Long(root);
    bool is_read = whole && read_integer(whole, value);
    Py_XDECREF(whole);
    return is_read;
}

static bool read_root_and_op(python_call *call) {
    given_call *given = &call->given;
    PyObject *root = call->values[ROOT], *op = call->values[OP];
    if (root && !read_root(root, &given->root)) {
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
    call_key key = {.words = {(uint64_t)given->root << 8 | given->collective, given->op,
                              [OPERATOR_WORD] = 1 + (uint64_t)given->operator_number}};
    PyObject *memory[2] = {0};
    bool is_plain = add_to_key(values[SEND], SEND, &key, &memory[SEND]) &&
                    add_to_key(values[RECEIVE], RECEIVE, &key, &memory[RECEIVE]);
    if (is_plain && recall_request(it, &key)) {
        return hold_recalled(memory[SEND], &it->held) && hold_recalled(memory[RECEIVE], &it->held);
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
