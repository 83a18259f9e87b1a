#include "arguments.h"

#include "buffer_spec.h"
#include "user_ops.h"

typedef struct {
    buffer_role send, receive;
    bool reduces, only_root_sends, only_root_receives;
} collective_form;

static const collective_form FORMS[HCCL_COLLECTIVE_COUNT] = {
    [HCCL_ALLREDUCE] = {ONE_BLOCK, ONE_BLOCK, .reduces = true},
    [HCCL_REDUCE] = {ONE_BLOCK, ONE_BLOCK, .reduces = true, .only_root_receives = true},
    [HCCL_BCAST] = {.receive = ONE_BLOCK},
    [HCCL_SCATTER] = {EVEN_BLOCKS, ONE_BLOCK, .only_root_sends = true},
    [HCCL_SCATTERV] = {COUNTED_BLOCKS, ONE_BLOCK, .only_root_sends = true},
    [HCCL_GATHER] = {ONE_BLOCK, EVEN_BLOCKS, .only_root_receives = true},
    [HCCL_GATHERV] = {ONE_BLOCK, COUNTED_BLOCKS, .only_root_receives = true},
    [HCCL_ALLGATHER] = {.send = ONE_BLOCK, .receive = EVEN_BLOCKS},
    [HCCL_ALLGATHERV] = {.send = ONE_BLOCK, .receive = COUNTED_BLOCKS},
    [HCCL_REDUCE_SCATTER_BLOCK] = {EVEN_BLOCKS, ONE_BLOCK, .reduces = true},
    [HCCL_REDUCE_SCATTER] = {COUNTED_BLOCKS, ONE_BLOCK, .reduces = true},
    [HCCL_ALLTOALL] = {.send = EVEN_BLOCKS, .receive = EVEN_BLOCKS},
    [HCCL_ALLTOALLV] = {.send = COUNTED_BLOCKS, .receive = COUNTED_BLOCKS},
    [HCCL_SCAN] = {ONE_BLOCK, ONE_BLOCK, .reduces = true},
    [HCCL_EXSCAN] = {ONE_BLOCK, ONE_BLOCK, .reduces = true},
    [HCCL_NEIGHBOR_ALLGATHER] = {.send = ONE_BLOCK, .receive = EVEN_BLOCKS},
    [HCCL_NEIGHBOR_ALLGATHERV] = {.send = ONE_BLOCK, .receive = COUNTED_BLOCKS},
    [HCCL_NEIGHBOR_ALLTOALL] = {.send = EVEN_BLOCKS, .receive = EVEN_BLOCKS},
    [HCCL_NEIGHBOR_ALLTOALLV] = {.send = COUNTED_BLOCKS, .receive = COUNTED_BLOCKS},
};

/* A call's two buffers. Without one of them, the other stands for both. */
typedef struct {
    buffer_spec specs[2], *input, *output;
    bool is_on_device;
} spec_pair;

static bool read_pair(const spec_form forms[2], const given_call *given, spec_pair *pair,
                      held_resources *held) {
    static buffer_spec nothing = {.buffer.type = {.element = HCCL_UINT8, .element_bytes = 1}};
    pair->is_on_device = false;
    for (int i = SEND; i <= RECEIVE; i++) {
        if (forms[i].role &&
            !read_buffer_spec(&forms[i], given->values[i], &pair->specs[i], held)) {
            pair->is_on_device = pair->specs[i].buffer.memory.is_on_device;
            return false;
        }
    }
    buffer_spec *sent = forms[SEND].role ? &pair->specs[SEND] : NULL;
    buffer_spec *received = forms[RECEIVE].role ? &pair->specs[RECEIVE] : NULL;
    pair->input = sent ? sent : received ? received : &nothing;
    pair->output = received ? received : pair->input;
    return true;
}

static void set_blocks(hccl_arguments *arguments, const spec_pair *pair) {
    /* Field by field: clearing whole structs first was a tenth of a small call's time. */
    arguments->input = pair->input->blocks;
    arguments->output = pair->output->blocks;
    arguments->longest_block = larger(pair->input->longest, pair->output->longest);
    arguments->bytes = larger(pair->input->total, pair->output->total);
    arguments->operand_bytes = 0;
    arguments->user_op = arguments->user_datatype = NULL;
    arguments->moves_to_front = arguments->input_meets_output = arguments->handed_over = false;
}

static bool hand_over(hccl_arguments *arguments, hccl_collective collective, int root) {
    *arguments = (hccl_arguments){
        .signature = {.root = root, .collective = collective, .op = HCCL_ANY_OP_ON_DEVICE},
        .handed_over = true,
    };
    return true;
}

static buffer_role role_in(const given_call *given, buffer_role role) {
    return given->is_typed ? TYPED_BLOCKS : role;
}

/* ---- Collectives of all ranks ---- */

/* Returns whether the call is in place. */
static bool choose_forms(const hccl_comm_settings *settings, const given_call *given, int root,
                         spec_form forms[2]) {
    const collective_form *form = &FORMS[given->collective];
    bool is_root = settings->rank == root, is_bcast = given->collective == HCCL_BCAST;
    bool sends = !form->only_root_sends || is_root, receives = !form->only_root_receives || is_root;
    int size = settings->size;
    forms[SEND] = (spec_form){sends ? role_in(given, form->send) : UNUSED, size, false,
                              given->values[COUNTS], NULL};
    forms[RECEIVE] = (spec_form){receives ? role_in(given, form->receive) : UNUSED, size,
                                 !is_bcast || !is_root, given->values[COUNTS], NULL};
    int omitted = form->only_root_sends ? RECEIVE : SEND;
    bool is_one_buffer =
        form->reduces && form->send == ONE_BLOCK && given->values[SEND] == given->values[RECEIVE];
    if (!forms[SEND].role || !forms[RECEIVE].role ||
        !(is_one_buffer || is_in_place(given->values[omitted]))) {
        return is_bcast;
    }
    if (form->reduces) {
        forms[RECEIVE].role = forms[SEND].role;
    }
    forms[omitted].role = UNUSED;
    return true;
}

/* As the signature has it: all single bytes move alike. */
static uint8_t element_of(const buffer_spec *spec, bool reduces) {
    const hccl_datatype *type = &spec->buffer.type;
    return type->element_bytes == 1 && type->element != HCCL_PACKED && !reduces ? HCCL_UINT8
                                                                                : type->element;
}

static bool fit_together(const buffer_spec *input, const buffer_spec *output, int rank,
                         bool reduces) {
    uint8_t sent = element_of(input, reduces), received = element_of(output, reduces);
    bool either_is_raw =
        sent == HCCL_UINT8 || received == HCCL_UINT8 || types_match(sent, received);
    return (sent == received || (!reduces && either_is_raw)) &&
           block_length(&input->blocks, rank) == block_length(&output->blocks, rank) &&
           (known.accepts_mixed_order ||
            !differ_in_order(&input->buffer.memory, &output->buffer.memory));
}

static bool read_user_op(PyObject *op, const spec_pair *pair, hccl_arguments *arguments,
                         held_resources *held) {
    const hccl_datatype *type = &pair->input->buffer.type;
    return type->handle && type->handle == pair->output->buffer.type.handle &&
           hold_op(op, arguments, held) &&
           (arguments->user_datatype = hold_datatype(held, type->handle));
}

/* `unit` is what the signature counts. */
static bool read_reduction(PyObject *op, const spec_pair *pair, hccl_arguments *arguments,
                           int64_t *unit, held_resources *held) {
    hccl_signature *signature = &arguments->signature;
    const hccl_datatype *type = &pair->input->buffer.type;
    signature->op = read_op(op);
    if (is_user_op(signature->op)) {
        return read_user_op(op, pair, arguments, held);
    }
    if (signature->op == HCCL_MINLOC || signature->op == HCCL_MAXLOC) {
        if (type->pair_value != pair->output->buffer.type.pair_value) {
            return false;
        }
        signature->dtype = signature->output_dtype = type->pair_value;
        *unit = hccl_pair_bytes(type->pair_value);
    }
    arguments->operand_bytes = *unit;
    return hccl_find_kernel(signature->dtype, signature->op);
}

bool read_arguments(const hccl_comm_settings *settings, const given_call *given,
                    hccl_arguments *arguments, bool *in_place, held_resources *held) {
    hccl_collective collective = given->collective;
    const collective_form *form = &FORMS[collective];
    int64_t root = 0;
    if ((given->values[ROOT] && !read_integer(given->values[ROOT], &root)) || root < 0 ||
        root >= settings->size ||
        (collective == HCCL_REDUCE_SCATTER && !given->values[COUNTS])) {
        return false;
    }
    spec_form forms[2];
    spec_pair pair;
    *in_place = choose_forms(settings, given, root, forms);
    if (!read_pair(forms, given, &pair, held)) {
        return pair.is_on_device && hand_over(arguments, collective, root);
    }
    const buffer_spec *input = pair.input, *output = pair.output;
    set_blocks(arguments, &pair);
    if (input != output) {
        arguments->input_meets_output = specs_meet(input, output);
        if (!fit_together(input, output, settings->rank, form->reduces) ||
            (arguments->input_meets_output && !is_sparse(input) && !is_sparse(output))) {
            return false;
        }
    }
    if (has_shared_counts(collective)) {
        arguments->input.lengths = arguments->output.lengths =
            input->blocks.lengths ? input->blocks.lengths : output->blocks.lengths;
    }
    arguments->moves_to_front = *in_place && form->reduces && form->send != ONE_BLOCK;
    const buffer_spec *on_all_ranks = collective == HCCL_SCATTER || !input->total ? output : input;
    int64_t unit = on_all_ranks->buffer.type.element_bytes;
    arguments->signature = (hccl_signature){0, root, collective,
                                            element_of(on_all_ranks, form->reduces), HCCL_NO_OP,
                                            element_of(output, form->reduces)};
    if (form->reduces && !read_reduction(given->values[OP], &pair, arguments, &unit, held)) {
        return false;
    }
    if (!has_pair_counts(collective)) {
        int64_t bytes = has_shared_counts(collective) ? arguments->bytes : arguments->longest_block;
        arguments->signature.count =
            unit & (unit - 1) ? bytes / unit : bytes >> __builtin_ctzll(unit);
    }
    return true;
}

/* ---- Neighbourhood collectives ---- */

bool read_neighbor_arguments(const hccl_neighborhood *neighborhood, const given_call *given,
                             hccl_arguments *arguments, held_resources *held) {
    hccl_collective collective = given->collective;
    const collective_form *form = &FORMS[collective];
    int sends = neighborhood->destination_count, receives = neighborhood->source_count;
    spec_form forms[] = {
        {sends ? role_in(given, form->send) : UNUSED, sends, false, NULL,
         neighborhood->destinations},
        {receives ? role_in(given, form->receive) : UNUSED, receives, true, NULL,
         neighborhood->sources},
    };
    spec_pair pair;
    if (!read_pair(forms, given, &pair, held)) {
        return pair.is_on_device && hand_over(arguments, collective, 0);
    }
    set_blocks(arguments, &pair);
    arguments->signature = (hccl_signature){0, 0, collective, HCCL_UINT8, HCCL_NO_OP, HCCL_UINT8};
    return hccl_own_blocks_fit(neighbor_plan(neighborhood, collective), arguments);
}
