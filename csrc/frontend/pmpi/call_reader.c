#include "frontend/pmpi/call_reader.h"

#include <stdlib.h>

#include "call/call_form.h"

typedef struct {
    const given_collective *given;
    read_call *call;
    call_buffer buffers[2];
    verdict trouble;
} reader;

static int64_t number_in(word array, int index, bool is_large) {
    return is_large ? ((int64_t *)array)[index] : ((int *)array)[index];
}

/* The null datatype passes for bytes, as long as there are none. */
static const hccl_datatype *acquire(reader *it, hccl_handle handle) {
    const hccl_datatype *type =
        handle == door.null_datatype || !handle ? &PLAIN_BYTE : hccl_acquire_datatype(handle);
    it->trouble = type ? it->trouble : CANNOT_BE_READ;
    return type;
}

static void release(const hccl_datatype *type) {
    if (type && !type->predefined) {
        hccl_release_datatype(type);
    }
}

static bool read_counted_blocks(reader *it, int side, bool is_typed, const int *neighbours) {
    const given_collective *given = it->given;
    const given_buffer *from = &given->buffers[side];
    call_buffer *buffer = &it->buffers[side];
    int blocks = buffer->blocks.count;
    bool lie_in_a_row = given->collective == HCCL_REDUCE_SCATTER;
    if (!from->counts || !(from->displacements || lie_in_a_row) || (is_typed && !from->datatypes)) {
        return false;
    }
    int64_t *tables = malloc((BLOCK_TABLES + is_typed) * blocks * sizeof *tables), next = 0;
    if (!(it->call->tables[side] = tables)) {
        it->trouble = CANNOT_BE_READ;
        return false;
    }
    set_tables(buffer, tables);
    it->call->held_types[side] = (const hccl_datatype **)(tables + BLOCK_TABLES * blocks);
    const hccl_datatype *type = buffer->type;
    for (int i = 0; i < blocks; i++) {
        bool is_absent = neighbours && neighbours[i] < 0;
        int64_t count = is_absent ? 0 : number_in(from->counts, i, given->has_large_counts);
        int64_t offset = lie_in_a_row ? next
                         : count ? number_in(from->displacements, i, given->has_large_displacements)
                                 : 0;
        if (is_typed && count && read_handle(from->datatypes, i) != type->handle) {
            type = acquire(it, read_handle(from->datatypes, i));
            it->call->held_types[side][it->call->held_count[side]++] = type;
        }
        if (!type || (count && type == &PLAIN_BYTE) ||
            (!is_typed && !scale(offset, type->extent, &offset)) ||
            !lay_out_block(buffer, i, type, offset, count)) {
            return false;
        }
        next += count;
    }
    return true;
}

static bool read_buffer(reader *it, int side, buffer_role role, int blocks, const int *neighbours,
                        int rank) {
    const given_collective *given = it->given;
    const given_buffer *from = &given->buffers[side];
    const hccl_datatype *type = it->call->types[side] =
        role == TYPED_BLOCKS ? &PLAIN_BYTE : acquire(it, as_handle(from->datatypes));
    if (!type || from->address == door.in_place) {
        return false;
    }
    begin_buffer(&it->buffers[side], (char *)from->address, type, role == ONE_BLOCK ? 1 : blocks);
    if (role >= COUNTED_BLOCKS) {
        return read_counted_blocks(it, side, role == TYPED_BLOCKS, neighbours);
    }
    int64_t count = given->collective == HCCL_REDUCE_SCATTER
                        ? number_in(from->counts, rank, given->has_large_counts)
                    : given->has_large_counts ? (int64_t)from->counts
                                              : (int)from->counts;
    bool lacks_memory = type == &PLAIN_BYTE || (!from->address && type->predefined);
    return !(count && lacks_memory) && lay_out_evenly(&it->buffers[side], 0, count);
}

static buffer_pair buffers_in(const reader *it, const buffer_role roles[2]) {
    return pair_up(roles[SENT] ? &it->buffers[SENT] : NULL,
                   roles[RECEIVED] ? &it->buffers[RECEIVED] : NULL);
}

static byte_range addresses_of(const call_buffer *buffer) {
    int64_t base = (intptr_t)buffer->blocks.base;
    return buffer->total ? (byte_range){base + buffer->reach.low, base + buffer->reach.high}
                         : (byte_range){0, 0};
}

/* Returns HCCL_NO_OP for one that does not reduce. */
static int read_op(hccl_handle handle) {
    for (int op = 0; op < HCCL_OP_COUNT; op++) {
        if (door.kernel_ops[op] == handle) {
            return op;
        }
    }
    for (size_t i = 0; i < sizeof door.refused_ops / sizeof handle; i++) {
        if (door.refused_ops[i] == handle) {
            return HCCL_NO_OP;
        }
    }
    return hccl_op_commutes(handle) ? HCCL_USER_OP : HCCL_ORDERED_USER_OP;
}

static verdict read_among_all(reader *it, const hccl_comm_settings *settings) {
    const given_collective *given = it->given;
    hccl_collective collective = given->collective;
    read_call *call = it->call;
    hccl_arguments *arguments = &call->call.arguments;
    int rank = settings->rank, root = given->root;
    int op = FORMS[collective].reduces ? read_op(given->op) : HCCL_NO_OP;
    if (root < 0 || root >= settings->size || (FORMS[collective].reduces && op == HCCL_NO_OP)) {
        return HAS_BAD_ARGUMENTS;
    }
    buffer_role roles[2];
    bool omits_a_buffer = given->buffers[omissible_buffer(collective)].address == door.in_place;
    call->in_place = choose_roles(collective, given->is_typed, rank == root, omits_a_buffer, roles);
    for (int side = SENT; side <= RECEIVED; side++) {
        if (roles[side] && !read_buffer(it, side, roles[side], settings->size, NULL, rank)) {
            return it->trouble;
        }
    }
    buffer_pair pair = buffers_in(it, roles);
    if (!describe_call(arguments, collective, root, op, call->in_place, pair)) {
        call->reason = finds_location(op) ? HCCL_OTHER_PAIR : HCCL_NO_KERNEL;
        return GOES_TO_MPI;
    }
    if (is_user_op(op)) {
        call->op = given->op;
        write_handle((word)&call->op_for_mpi, 0, given->op);
        arguments->user_op = &call->op_for_mpi;
        arguments->apply_user_op = hccl_apply_mpi_op;
        arguments->user_datatype = pair.input->type;
    }
    if (pair.input == pair.output) {
        return RUNS_HERE;
    }
    arguments->input_meets_output =
        buffers_meet(pair.input, addresses_of(pair.input), pair.output, addresses_of(pair.output));
    bool fits = block_length(&pair.input->blocks, rank) == block_length(&pair.output->blocks, rank);
    return fits ? RUNS_HERE : OWN_BLOCK_DIFFERS;
}

static verdict read_among_neighbors(reader *it, const hccl_neighborhood *neighborhood) {
    hccl_collective collective = it->given->collective;
    int counts[] = {neighborhood->destination_count, neighborhood->source_count};
    const int *neighbours[] = {neighborhood->destinations, neighborhood->sources};
    buffer_role roles[2];
    choose_roles(collective, it->given->is_typed, false, false, roles);
    for (int side = SENT; side <= RECEIVED; side++) {
        roles[side] = counts[side] ? roles[side] : UNUSED;
        if (roles[side] && !read_buffer(it, side, roles[side], counts[side], neighbours[side], 0)) {
            return it->trouble;
        }
    }
    hccl_arguments *arguments = &it->call->call.arguments;
    return describe_neighbor_call(arguments, collective, neighborhood, buffers_in(it, roles))
               ? RUNS_HERE
               : OWN_BLOCK_DIFFERS;
}

verdict read_collective(const served_comm *comm, const given_collective *given, read_call *call) {
    reader it;
    it.given = given;
    it.call = call;
    it.trouble = HAS_BAD_ARGUMENTS;
    call->plan = NULL;
    call->op = door.null_op;
    for (int side = SENT; side <= RECEIVED; side++) {
        call->types[side] = NULL;
        call->tables[side] = NULL;
        call->held_count[side] = 0;
    }
    if (!is_neighborhood(given->collective)) {
        return read_among_all(&it, comm->session->settings);
    }
    return comm->neighborhood ? read_among_neighbors(&it, comm->neighborhood) : it.trouble;
}

void release_call(read_call *call) {
    for (int side = SENT; side <= RECEIVED; side++) {
        release(call->types[side]);
        for (int i = 0; i < call->held_count[side]; i++) {
            release(call->held_types[side][i]);
        }
        free(call->tables[side]);
    }
}
