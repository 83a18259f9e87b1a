#include "frontend/python/arguments.h"

#include "frontend/python/buffer_spec.h"
#include "frontend/python/user_ops.h"

_Static_assert((int)SEND == SENT && (int)RECEIVE == RECEIVED, "either indexes a call's buffers");

typedef struct {
    buffer_spec specs[2];
    buffer_pair buffers;
    bool is_on_device;
} spec_pair;

static bool read_pair(const spec_form forms[2], const given_call *given, spec_pair *pair,
                      held_resources *held) {
    pair->is_on_device = false;
    for (int i = SEND; i <= RECEIVE; i++) {
        if (forms[i].role &&
            !read_buffer_spec(&forms[i], given->values[i], &pair->specs[i], held)) {
            pair->is_on_device = pair->specs[i].given.memory.is_on_device;
            return false;
        }
    }
    pair->buffers = pair_up(forms[SEND].role ? &pair->specs[SEND].laid : NULL,
                            forms[RECEIVE].role ? &pair->specs[RECEIVE].laid : NULL);
    return true;
}

/* Returns whether the pair was declined only for being on a device. */
static bool hand_over(const spec_pair *pair, hccl_arguments *arguments, hccl_collective collective,
                      int root) {
    describe_hand_over(arguments, collective, root, HCCL_ANY_OP_ON_DEVICE);
    return pair->is_on_device;
}

/* ---- Collectives of all ranks ---- */

/* Returns whether the call is in place. */
static bool choose_forms(const hccl_comm_settings *settings, const given_call *given, int root,
                         spec_form forms[2]) {
    hccl_collective collective = given->collective;
    const collective_form *form = &FORMS[collective];
    bool is_root = settings->rank == root;
    bool is_one_buffer =
        form->reduces && form->send == ONE_BLOCK && given->values[SEND] == given->values[RECEIVE];
    PyObject *omissible = given->values[omissible_buffer(collective)];
    bool omits_a_buffer = omissible && (is_one_buffer || is_in_place(omissible));
    buffer_role roles[2];
    bool in_place = choose_roles(collective, given->is_typed, is_root, omits_a_buffer, roles);
    for (int i = SEND; i <= RECEIVE; i++) {
        bool written = i == RECEIVE && !(collective == HCCL_BCAST && is_root);
        forms[i] = (spec_form){roles[i], settings->size, written, given->values[COUNTS], NULL};
    }
    return in_place;
}

static bool fit_together(const buffer_spec *input, const buffer_spec *output, int rank,
                         bool reduces) {
    uint8_t sent = element_of(&input->laid, reduces), received = element_of(&output->laid, reduces);
    bool either_is_raw =
        sent == HCCL_UINT8 || received == HCCL_UINT8 || types_match(sent, received);
    return (sent == received || (!reduces && either_is_raw)) &&
           block_length(&input->laid.blocks, rank) == block_length(&output->laid.blocks, rank) &&
           (known.accepts_mixed_order ||
            !differ_in_order(&input->given.memory, &output->given.memory));
}

static bool read_user_op(PyObject *op, buffer_pair buffers, hccl_arguments *arguments,
                         held_resources *held) {
    hccl_handle type = buffers.input->type->handle;
    return type && type == buffers.output->type->handle && hold_op(op, arguments, held) &&
           (arguments->user_datatype = hold_datatype(held, type));
}

bool read_arguments(const hccl_comm_settings *settings, const given_call *given,
                    hccl_arguments *arguments, bool *in_place, held_resources *held) {
    hccl_collective collective = given->collective;
    bool reduces = FORMS[collective].reduces;
    int64_t root = 0;
    if ((given->values[ROOT] && !read_integer(given->values[ROOT], &root)) || root < 0 ||
        root >= settings->size ||
        (collective == HCCL_REDUCE_SCATTER && !given->values[COUNTS])) {
        return false;
    }
    spec_form forms[2];
    spec_pair pair;
    *in_place = choose_forms(settings, given, root, forms);
    if (forms[SEND].role && is_in_place(given->values[SEND])) { /* It would read as empty. */
        return false;
    }
    if (!read_pair(forms, given, &pair, held)) {
        return hand_over(&pair, arguments, collective, root);
    }
    const call_buffer *input = pair.buffers.input, *output = pair.buffers.output;
    int op = reduces ? read_op(given->values[OP]) : HCCL_NO_OP;
    if ((finds_location(op) && input->type->pair_value != output->type->pair_value) ||
        !describe_call(arguments, collective, root, op, *in_place, pair.buffers)) {
        return false;
    }
    if (input != output) {
        arguments->input_meets_output = specs_meet(&pair.specs[SEND], &pair.specs[RECEIVE]);
        if (!fit_together(&pair.specs[SEND], &pair.specs[RECEIVE], settings->rank, reduces) ||
            (arguments->input_meets_output && !is_sparse(input) && !is_sparse(output))) {
            return false;
        }
    }
    return !is_user_op(op) || read_user_op(given->values[OP], pair.buffers, arguments, held);
}

/* ---- Neighbourhood collectives ---- */

bool read_neighbor_arguments(const hccl_neighborhood *neighborhood, const given_call *given,
                             hccl_arguments *arguments, held_resources *held) {
    buffer_role roles[2];
    choose_roles(given->collective, given->is_typed, false, false, roles);
    int sends = neighborhood->destination_count, receives = neighborhood->source_count;
    spec_form forms[] = {
        {sends ? roles[SEND] : UNUSED, sends, false, NULL, neighborhood->destinations},
        {receives ? roles[RECEIVE] : UNUSED, receives, true, NULL, neighborhood->sources},
    };
    spec_pair pair;
    return read_pair(forms, given, &pair, held)
               ? describe_neighbor_call(arguments, given->collective, neighborhood, pair.buffers)
               : hand_over(&pair, arguments, given->collective, 0);
}
