#include "call/checker.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "call/array_order.h"
#include "call/ops.h"

/* ---- Which buffers count ---- */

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

bool reduces(hccl_collective collective) { return FORMS[collective].reduces; }

int omissible_buffer(hccl_collective collective) {
    return FORMS[collective].only_root_sends ? RECEIVED : SENT;
}

bool choose_forms(const communicator *comm, const given_call *given, buffer_form forms[2]) {
    hccl_collective collective = given->collective;
    const collective_form *form = &FORMS[collective];
    const neighborhood *around = is_neighborhood(collective) ? comm->neighborhood : NULL;
    bool is_root = comm->settings->rank == given->root;
    buffer_role roles[] = {form->only_root_sends && !is_root ? UNUSED : form->send,
                           form->only_root_receives && !is_root ? UNUSED : form->receive};
    bool in_place = roles[SENT] && roles[RECEIVED] && given->omits_a_buffer && !around;
    if (in_place) {
        roles[RECEIVED] = form->reduces ? roles[SENT] : roles[RECEIVED];
        roles[omissible_buffer(collective)] = UNUSED;
    } else if (collective == HCCL_EXSCAN && !comm->settings->rank) {
        roles[RECEIVED] = UNUSED;
    }
    for (int side = SENT; side <= RECEIVED; side++) {
        int blocks = around ? around->counts[side] : comm->settings->size;
        buffer_role role = !blocks || !roles[side] ? UNUSED
                           : given->is_typed       ? TYPED_BLOCKS
                                                   : roles[side];
        forms[side] = (buffer_form){side, role, role == ONE_BLOCK ? 1 : blocks,
                                    side == RECEIVED && !(collective == HCCL_BCAST && is_root),
                                    around ? around->peers[side] : NULL, false};
    }
    return in_place || collective == HCCL_BCAST;
}

/* ---- The two buffers together ---- */

/* As the signature has it: all single bytes move alike. */
static uint8_t element_of(const call_buffer *buffer, int op) {
    const hccl_datatype *type = buffer->type;
    bool is_raw = type->element_bytes == 1 && type->element != HCCL_PACKED && op == HCCL_NO_OP;
    return finds_location(op) ? type->pair_value : is_raw ? HCCL_UINT8 : type->element;
}

static const char *type_name_of(const call_buffer *buffer) {
    return buffer->memory.type_name ?: hccl_constants.element_names[buffer->type->element % 32];
}

static bool are_one_buffer(const call_buffer *sent, const call_buffer *received) {
    const hccl_blocks *one = &sent->blocks, *other = &received->blocks;
    return sent->memory.owner == received->memory.owner && one->offset == other->offset &&
           one->length == other->length && one->layout == other->layout &&
           sent->type->element == received->type->element;
}

/* Bare addresses are often cast on purpose, so only arrays are held to their types. */
static bool check_types(const call_buffer *sent, const call_buffer *received, int op) {
    uint8_t ours = element_of(sent, op), theirs = element_of(received, op);
    const char *names[] = {sent->memory.type_name, received->memory.type_name};
    bool are_arrays = sent->memory.has_length && received->memory.has_length;
    bool fit = op != HCCL_NO_OP ? ours == theirs : !are_arrays || types_match(ours, theirs);
    bool units_differ = ours == theirs && names[0] && names[1] && strcmp(names[0], names[1]);
    return (fit && !units_differ) || !sent->total || !received->total ||
           refuse(HCCL_BAD_DATATYPE, "recvbuf has dtype %s, expected sendbuf's %s",
                  type_name_of(received), type_name_of(sent));
}

static bool check_own_block(const call_buffer *sent, const call_buffer *received,
                            hccl_collective collective, int rank) {
    int64_t length = block_length(&sent->blocks, rank),
            room = block_length(&received->blocks, rank);
    if (room == length || (room > length && allows_spare_room(collective))) {
        return true;
    }
    bool are_alike = sent->type->element == received->type->element;
    int64_t unit = are_alike ? sent->type->element_bytes : 1;
    bool has_blocks = sent->blocks.count > 1 || received->blocks.count > 1;
    return refuse(HCCL_BAD_COUNT, "recvbuf has %ld %s%s, expected %ld as in sendbuf", room / unit,
                  are_alike ? "elements" : "bytes", has_blocks ? " for this rank" : "",
                  length / unit);
}

static bool blocks_ascend(const hccl_blocks *blocks) {
    int64_t end = INT64_MIN;
    for (int i = 0; blocks->offsets && i < blocks->count; i++) {
        if (blocks->lengths[i] && blocks->offsets[i] < end) {
            return false;
        }
        end = blocks->lengths[i] ? blocks->offsets[i] + blocks->lengths[i] : end;
    }
    return true;
}

/* `sent` may be NULL. Returns false without memory. */
static bool compare_blocks(const call_buffer *sent, const call_buffer *received, bool *overlap) {
    int room = received->blocks.count + (sent ? sent->blocks.count : 0), numbers[2];
    memory_span *spans = malloc(room * sizeof *spans);
    if (!spans) {
        return refuse_for_memory();
    }
    int count =
        list_spans(received, true, 0, spans, sent ? list_spans(sent, false, 0, spans, 0) : 0);
    *overlap = find_overlap(spans, count, numbers);
    free(spans);
    return true;
}

static bool check_blocks_apart(const call_buffer *received) {
    bool overlap = false;
    if (received->memory.has_length && !is_sparse(received) && !blocks_ascend(&received->blocks) &&
        !compare_blocks(NULL, received, &overlap)) {
        return false;
    }
    return !overlap ||
           refuse(HCCL_BAD_BUFFER,
                  "recvbuf has overlapping blocks, expected displacements that part them");
}

/* Where they interleave, or are bare addresses, the input is copied first. */
static bool check_overlap(const call_buffer *sent, const call_buffer *received, bool *meet) {
    *meet = ranges_meet(addresses_of(sent), addresses_of(received));
    if (!*meet || is_sparse(sent) || is_sparse(received)) {
        return true;
    }
    return compare_blocks(sent, received, meet) &&
           (!*meet || !sent->memory.has_length || !received->memory.has_length ||
            refuse(HCCL_BAD_BUFFER,
                   "sendbuf overlaps recvbuf, expected separate memory or MPI.IN_PLACE"));
}

/* ---- Ops ---- */

static bool refuse_op(const call_buffer *buffer, int op) {
    char able[96] = "one of";
    for (int each = 0; each < HCCL_MINLOC && !buffer->memory.is_swapped; each++) {
        if (hccl_find_kernel(buffer->type->element, each)) {
            sprintf(strchr(able, 0), "%s %s", able[6] ? "," : "", hccl_constants.op_names[each]);
        }
    }
    return refuse(HCCL_BAD_OP, "op is %s, which %s's dtype %s lacks; expected %s",
                  hccl_constants.op_names[op], buffer->name, type_name_of(buffer),
                  able[6] ? able : "numbers in this machine's byte order");
}

/* What MPI may be able to do goes to it. Some MPIs take the logical ops of floats. */
static bool check_kernel(const call_buffer *buffer, int op, hccl_reason *reason) {
    const hccl_datatype *type = buffer->type;
    if (hccl_find_kernel(element_of(buffer, op), op) && !buffer->memory.is_swapped) {
        return true;
    }
    bool is_unknown = type->element == hccl_constants.structured_element && type->predefined &&
                      type->handle && type->pair_value == HCCL_NOT_A_PAIR;
    bool is_logical = op >= HCCL_LAND && op <= HCCL_LXOR && type->predefined &&
                      (type->element == HCCL_FLOAT32 || type->element == HCCL_FLOAT64 ||
                       type->element == HCCL_LONGDOUBLE);
    if (!buffer->memory.is_swapped && (finds_location(op) || is_unknown || is_logical)) {
        *reason = finds_location(op) ? HCCL_OTHER_PAIR : HCCL_NO_KERNEL;
        return true;
    }
    return !buffer->total || refuse_op(buffer, op);
}

static bool check_user_op(given_call *given, const call_buffer *input, hccl_arguments *arguments,
                          held_resources *held) {
    if (!input->type->handle && input->type != &PLAIN_BYTE) {
        return refuse(HCCL_BAD_OP,
                      "op is user-defined, and MPI has no datatype for %s's dtype %s; expected "
                      "[buffer, datatype]",
                      input->name, type_name_of(input));
    }
    hccl_handle type = input->type->handle ?: mpi.byte;
    return (arguments->user_datatype = hold_datatype(held, type)) &&
           (given->hold_user_op ? given->hold_user_op(given, arguments, held)
                                : hold_mpi_op(given->op, arguments, held));
}

/* ---- The call ---- */

static void describe_blocks(hccl_arguments *arguments, const call_buffer *input,
                            const call_buffer *output) {
    /* Field by field: clearing whole structs first was a tenth of a small call's time. */
    arguments->input = input->blocks;
    arguments->output = output->blocks;
    arguments->longest_block = larger(input->longest, output->longest);
    arguments->bytes = larger(input->total, output->total);
    arguments->operand_bytes = arguments->input_order = arguments->output_order = 0;
    arguments->user_op = arguments->user_datatype = NULL;
    arguments->in_other_order = NULL;
    arguments->device_work = NULL;
    arguments->timeout = 0;
    arguments->moves_to_front = arguments->input_meets_output = arguments->handed_over = false;
    if (has_shared_counts(arguments->signature.collective)) {
        arguments->input.lengths = arguments->output.lengths =
            input->blocks.lengths ?: output->blocks.lengths;
    }
}

static void describe_elements(hccl_arguments *arguments, const call_buffer *input,
                              const call_buffer *output) {
    hccl_signature *signature = &arguments->signature;
    int collective = signature->collective, op = signature->op;
    const call_buffer *on_all_ranks = collective == HCCL_SCATTER || !input->total ? output : input;
    signature->dtype = element_of(on_all_ranks, op);
    signature->output_dtype = element_of(output, op);
    int64_t unit =
        finds_location(op) ? hccl_pair_bytes(signature->dtype) : on_all_ranks->type->element_bytes;
    arguments->operand_bytes = op < HCCL_OP_COUNT ? unit : 0;
    if (!has_pair_counts(collective)) {
        int64_t bytes = has_shared_counts(collective) ? arguments->bytes : arguments->longest_block;
        signature->count = unit & (unit - 1) ? bytes / unit : bytes >> __builtin_ctzll(unit);
    }
}

static bool check_buffers(const communicator *comm, given_call *given, const call_buffer *input,
                          const call_buffer *output, hccl_arguments *arguments,
                          checked_call *checked, held_resources *held) {
    hccl_collective collective = given->collective;
    int op = arguments->signature.op;
    if (op < HCCL_OP_COUNT &&
        (!check_kernel(input, op, &checked->reason) ||
         (output->memory.is_swapped && !check_kernel(output, op, &checked->reason)))) {
        return false;
    }
    if ((checked->output == RECEIVED && !check_blocks_apart(output)) ||
        (input != output && (!check_types(input, output, op) ||
                             !check_own_block(input, output, collective, comm->settings->rank) ||
                             !check_overlap(input, output, &arguments->input_meets_output)))) {
        return false;
    }
    if (!checked->reason) {
        describe_elements(arguments, input, output);
    }
    arguments->moves_to_front =
        checked->in_place && reduces(collective) && FORMS[collective].send != ONE_BLOCK;
    return !is_user_op(op) || check_user_op(given, input, arguments, held);
}

bool check_call(communicator *comm, given_call *given, hccl_arguments *arguments,
                checked_call *checked, held_resources *held) {
    static const call_buffer NOTHING = {.type = &PLAIN_BYTE};
    hccl_collective collective = given->collective;
    int op = HCCL_NO_OP;
    if (given->root < 0 || given->root >= comm->settings->size) {
        return refuse(HCCL_BAD_ROOT, "root is %ld, expected 0 to %d", given->root,
                      comm->settings->size - 1);
    }
    if ((reduces(collective) && !read_op(given->op, &op)) ||
        (is_neighborhood(collective) && !find_neighborhood(comm, given->comm))) {
        return false;
    }
    arguments->signature = (hccl_signature){0, given->root, collective, HCCL_UINT8, op, HCCL_UINT8};
    buffer_form forms[2];
    call_buffer buffers[2];
    *checked = (checked_call){.in_place = choose_forms(comm, given, forms),
                              .datatypes_freed = hccl_datatypes_freed};
    for (int side = SENT; side <= RECEIVED; side++) {
        call_buffer *buffer = &buffers[side];
        buffer->name = collective == HCCL_BCAST ? "buf" : side == SENT ? "sendbuf" : "recvbuf";
        buffer->may_leave_view = forms[side].neighbors;
        buffer->memory.is_foreign = false;
        if (forms[side].role && !given->read_buffer(given, &forms[side], buffer, held)) {
            arguments->signature.op = HCCL_ANY_OP_ON_DEVICE;
            checked->reason = HCCL_ON_FOREIGN_DEVICE;
            return buffer->memory.is_foreign;
        }
        if (forms[side].role && !buffer->type->predefined) {
            checked->derived_types[side] = buffer->type;
        }
        if (forms[side].role && buffer->total) {
            const user_memory *memory = &buffer->memory;
            checked->bytes[side] = buffer->reach.high;
            checked->reaches_outside |= !memory->address || buffer->reach.low < 0 ||
                                        (memory->has_length && buffer->reach.high > memory->bytes);
        }
    }
    /* Without one of the two, the other stands for both. */
    checked->input = forms[SENT].role ? SENT : RECEIVED;
    checked->output = forms[RECEIVED].role ? RECEIVED : checked->input;
    if (checked->input != checked->output && reduces(collective) && forms[SENT].role == ONE_BLOCK &&
        are_one_buffer(&buffers[SENT], &buffers[RECEIVED])) {
        checked->input = RECEIVED;
        checked->in_place = true;
    }
    bool has_any = forms[checked->input].role;
    const call_buffer *input = has_any ? &buffers[checked->input] : &NOTHING;
    const call_buffer *output = has_any ? &buffers[checked->output] : &NOTHING;
    bool has_order = input->memory.dimensions || output->memory.dimensions;
    if (has_order && !align_orders(&buffers[checked->input], &buffers[checked->output], held)) {
        return false;
    }
    describe_blocks(arguments, input, output);
    if ((input->memory.device && !await_stream_of(input, arguments, held)) ||
        (output->memory.device && !await_stream_of(output, arguments, held))) {
        return false;
    }
    bool writes = forms[RECEIVED].role && forms[RECEIVED].is_written;
    bool reads = collective == HCCL_BCAST ? !writes : forms[SENT].role || checked->in_place;
    if (has_order &&
        !describe_orders(arguments, reads ? input : NULL, writes ? output : NULL, held)) {
        return false;
    }
    /* A neighbourhood's blocks are compared as bytes, and may lie in one array. */
    return is_neighborhood(collective) ||
           check_buffers(comm, given, input, output, arguments, checked, held);
}
