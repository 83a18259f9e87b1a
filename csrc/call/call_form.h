/* Which buffers each collective has, and how they make its `hccl_arguments`. All doors use this, so
   that ranks which came through different ones describe a call alike. */
#pragma once

#include "call/call_buffer.h"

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

enum { SENT, RECEIVED };

/* The buffer for which MPI_IN_PLACE may stand. */
static inline int omissible_buffer(hccl_collective collective) {
    return FORMS[collective].only_root_sends ? RECEIVED : SENT;
}

/* Returns whether the call is in place. With `is_typed` each block has a datatype. */
static inline bool choose_roles(hccl_collective collective, bool is_typed, bool is_root,
                                bool omits_a_buffer, buffer_role roles[2]) {
    const collective_form *form = &FORMS[collective];
    roles[SENT] = form->only_root_sends && !is_root ? UNUSED : is_typed ? TYPED_BLOCKS : form->send;
    roles[RECEIVED] =
        form->only_root_receives && !is_root ? UNUSED : is_typed ? TYPED_BLOCKS : form->receive;
    if (!roles[SENT] || !roles[RECEIVED] || !omits_a_buffer) {
        return collective == HCCL_BCAST;
    }
    if (form->reduces) {
        roles[RECEIVED] = roles[SENT];
    }
    roles[omissible_buffer(collective)] = UNUSED;
    return true;
}

static const hccl_datatype PLAIN_BYTE = {.size = 1, .extent = 1, .true_end = 1, .one_run = true,
                                         .predefined = true, .element = HCCL_UINT8,
                                         .element_bytes = 1, .pair_value = HCCL_NOT_A_PAIR};

typedef struct {
    const call_buffer *input, *output;
} buffer_pair;

/* Without one of the two, the other stands for both. */
static inline buffer_pair pair_up(const call_buffer *sent, const call_buffer *received) {
    static const call_buffer NOTHING = {.type = &PLAIN_BYTE};
    const call_buffer *input = sent ? sent : received ? received : &NOTHING;
    return (buffer_pair){input, received ? received : input};
}

static inline void set_blocks(hccl_arguments *arguments, buffer_pair pair) {
    /* Field by field: clearing whole structs first was a tenth of a small call's time. */
    arguments->input = pair.input->blocks;
    arguments->output = pair.output->blocks;
    arguments->longest_block = larger(pair.input->longest, pair.output->longest);
    arguments->bytes = larger(pair.input->total, pair.output->total);
    arguments->operand_bytes = 0;
    arguments->user_op = arguments->user_datatype = NULL;
    arguments->moves_to_front = arguments->input_meets_output = arguments->handed_over = false;
}

/* As the signature has it: all single bytes move alike. */
static inline uint8_t element_of(const call_buffer *buffer, bool reduces) {
    const hccl_datatype *type = buffer->type;
    return type->element_bytes == 1 && type->element != HCCL_PACKED && !reduces ? HCCL_UINT8
                                                                                : type->element;
}

static inline bool finds_location(int op) { return op == HCCL_MINLOC || op == HCCL_MAXLOC; }

/* For a collective of all ranks. Returns false if a predefined op has no kernel for the type. The
   door adds what a user's op needs, and whether the buffers meet. */
static inline bool describe_call(hccl_arguments *arguments, hccl_collective collective, int root,
                                 int op, bool in_place, buffer_pair pair) {
    const collective_form *form = &FORMS[collective];
    const call_buffer *input = pair.input, *output = pair.output;
    set_blocks(arguments, pair);
    if (has_shared_counts(collective)) {
        arguments->input.lengths = arguments->output.lengths =
            input->blocks.lengths ? input->blocks.lengths : output->blocks.lengths;
    }
    arguments->moves_to_front = in_place && form->reduces && form->send != ONE_BLOCK;
    const call_buffer *on_all_ranks = collective == HCCL_SCATTER || !input->total ? output : input;
    int64_t unit = on_all_ranks->type->element_bytes; /* What the signature counts. */
    hccl_signature *signature = &arguments->signature;
    *signature = (hccl_signature){0, root, collective, element_of(on_all_ranks, form->reduces), op,
                                  element_of(output, form->reduces)};
    if (finds_location(op)) {
        signature->dtype = signature->output_dtype = input->type->pair_value;
        unit = hccl_pair_bytes(input->type->pair_value);
    }
    if (form->reduces && !is_user_op(op)) {
        if (!hccl_find_kernel(signature->dtype, op)) {
            return false;
        }
        arguments->operand_bytes = unit;
    }
    if (!has_pair_counts(collective)) {
        int64_t bytes = has_shared_counts(collective) ? arguments->bytes : arguments->longest_block;
        signature->count = unit & (unit - 1) ? bytes / unit : bytes >> __builtin_ctzll(unit);
    }
    return true;
}

static inline const hccl_plan *neighbor_plan(const hccl_neighborhood *neighborhood,
                                             hccl_collective collective) {
    return collective < HCCL_NEIGHBOR_ALLTOALL ? neighborhood->allgather : neighborhood->alltoall;
}

/* Returns whether the blocks that the rank sends to itself fit. */
static inline bool describe_neighbor_call(hccl_arguments *arguments, hccl_collective collective,
                                          const hccl_neighborhood *neighborhood, buffer_pair pair) {
    set_blocks(arguments, pair);
    arguments->signature = (hccl_signature){0, 0, collective, HCCL_UINT8, HCCL_NO_OP, HCCL_UINT8};
    return hccl_own_blocks_fit(neighbor_plan(neighborhood, collective), arguments);
}

/* For a barrier that compares the signatures of a call which MPI then runs. */
static inline void describe_hand_over(hccl_arguments *arguments, hccl_collective collective,
                                      int root, int op) {
    *arguments = (hccl_arguments){.signature = {.root = root, .collective = collective, .op = op},
                                  .handed_over = true};
}

static inline uint64_t plan_key_of(const hccl_arguments *arguments, int ranks, bool in_place) {
    hccl_signature signature = arguments->signature;
    if (arguments->handed_over) {
        return hccl_plan_key(HCCL_BARRIER, 0, false, HCCL_KERNEL_OR_NO_OP, 0);
    }
    uint64_t size = hccl_size_class(signature.collective, ranks, arguments->longest_block);
    return hccl_plan_key(signature.collective, signature.root, in_place, hccl_kind_of_op(arguments),
                         size);
}
