#include "arguments.h"

#include <stdlib.h>

#include "buffers.h"

/* How much of a collective's vector one of its buffers holds. */
typedef enum { UNUSED, ONE_BLOCK, EVEN_BLOCKS, COUNTED_BLOCKS } buffer_role;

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
};

typedef struct {
    buffer_role role;
    user_buffer buffer;
    hccl_blocks blocks;
    int64_t longest, total, end; /* `end` is the offset past the last byte in use. */
} side;

typedef struct {
    int size;
    PyObject *shared_counts; /* Reduce_scatter has its counts as an argument. */
    held_buffers *held;
} reader;

void release_buffers(held_buffers *held) {
    while (held->array_count) {
        Py_DECREF(held->arrays[--held->array_count]);
    }
    while (held->view_count) {
        PyBuffer_Release(&held->views[--held->view_count]);
    }
    free(held->tables);
    held->tables = NULL;
}

static bool lay_out_evenly(side *side, int blocks) {
    const user_buffer *buffer = &side->buffer;
    int64_t count = (buffer->bytes >> buffer->element_shift) / blocks;
    if (buffer->displacements || (buffer->counts && !read_integer(buffer->counts, &count))) {
        return false;
    }
    side->longest = side->blocks.length = count << buffer->element_shift;
    side->blocks.stride = side->role == ONE_BLOCK ? 0 : side->longest;
    side->total = side->end = side->longest * blocks;
    return buffer->counts ? side->end <= buffer->bytes : side->end == buffer->bytes;
}

/* Blocks that are written must not overlap; in ascending order that is quick to see. */
static bool lay_out_by_counts(const reader *reader, side *side, bool written, int64_t *lengths) {
    const user_buffer *buffer = &side->buffer;
    PyObject *counts = reader->shared_counts ? reader->shared_counts : buffer->counts;
    int64_t *offsets = lengths + reader->size;
    if (!counts || (reader->shared_counts && (buffer->counts || buffer->displacements)) ||
        !read_integers(counts, reader->size, lengths) ||
        (buffer->displacements && !read_integers(buffer->displacements, reader->size, offsets))) {
        return false;
    }
    for (int i = 0; i < reader->size; i++) {
        lengths[i] <<= buffer->element_shift;
        offsets[i] = buffer->displacements ? offsets[i] << buffer->element_shift : side->total;
        if (written && lengths[i] && offsets[i] < side->end) {
            return false;
        }
        side->total += lengths[i];
        side->longest = larger(side->longest, lengths[i]);
        side->end = lengths[i] ? larger(side->end, offsets[i] + lengths[i]) : side->end;
    }
    side->blocks.lengths = lengths;
    side->blocks.offsets = offsets;
    return reader->shared_counts ? side->end == buffer->bytes : side->end <= buffer->bytes;
}

static bool read_side(const reader *reader, side *side, PyObject *specification, bool written) {
    side->buffer = (user_buffer){0};
    side->blocks = (hccl_blocks){0};
    side->longest = side->total = side->end = 0;
    if (side->role == UNUSED) {
        return true;
    }
    if (!read_buffer(specification, written, &side->buffer, reader->held)) {
        return false;
    }
    side->blocks.base = side->buffer.address;
    if (side->role != COUNTED_BLOCKS) {
        return lay_out_evenly(side, side->role == ONE_BLOCK ? 1 : reader->size);
    }
    if (!reader->held->tables) {
        reader->held->tables = malloc(4 * reader->size * sizeof(int64_t));
    }
    int64_t *tables = reader->held->tables;
    return tables && lay_out_by_counts(reader, side, written, tables + written * 2 * reader->size);
}

static bool fit_together(const side *input, const side *output, int rank) {
    uintptr_t read = (uintptr_t)input->blocks.base, written = (uintptr_t)output->blocks.base;
    return input->buffer.dtype == output->buffer.dtype &&
           input->buffer.fortran_order == output->buffer.fortran_order &&
           block_length(&input->blocks, rank) == block_length(&output->blocks, rank) &&
           (read + input->end <= written || written + output->end <= read);
}

static bool read_sides(const hccl_comm *comm, hccl_collective collective, PyObject *const *given,
                       int root, side *input, side *output, bool *in_place, held_buffers *held) {
    const collective_form *form = &FORMS[collective];
    const reader reader = {comm->settings.size, given[COUNTS], held};
    bool is_root = comm->settings.rank == root;
    input->role = form->only_root_sends && !is_root ? UNUSED : form->send;
    output->role = form->only_root_receives && !is_root ? UNUSED : form->receive;
    *in_place = collective == HCCL_BCAST;
    if (input->role && output->role && is_in_place(given[form->only_root_sends ? RECEIVE : SEND])) {
        *in_place = true;
        if (form->reduces) {
            output->role = input->role;
        }
        (form->only_root_sends ? output : input)->role = UNUSED;
    }
    bool written = collective != HCCL_BCAST || !is_root;
    if (!read_side(&reader, input, given[SEND], false) ||
        !read_side(&reader, output, given[RECEIVE], written)) {
        return false;
    }
    if (input->role && output->role) {
        return fit_together(input, output, comm->settings.rank);
    }
    /* Without one buffer, the other says how long the blocks are. */
    if (input->role) {
        *output = *input;
    } else {
        *input = *output;
    }
    return true;
}

static bool describe(const hccl_comm *comm, hccl_collective collective, PyObject *const *given,
                     hccl_arguments *arguments, bool *in_place, held_buffers *held) {
    const collective_form *form = &FORMS[collective];
    int64_t root = 0;
    side input, output;
    if ((given[ROOT] && !read_integer(given[ROOT], &root)) || root >= comm->settings.size ||
        (collective == HCCL_REDUCE_SCATTER && !given[COUNTS]) ||
        !read_sides(comm, collective, given, root, &input, &output, in_place, held)) {
        return false;
    }
    int dtype = input.buffer.dtype, op = form->reduces ? read_op(given[OP]) : HCCL_NO_OP;
    if (form->reduces && (op == HCCL_OP_COUNT || !hccl_find_kernel(dtype, op))) {
        return false;
    }
    if (!form->reduces && !input.buffer.element_shift) {
        dtype = HCCL_UINT8; /* All single bytes move alike. */
    }
    if (has_shared_counts(collective)) {
        input.blocks.lengths = output.blocks.lengths =
            input.blocks.lengths ? input.blocks.lengths : output.blocks.lengths;
    }
    int64_t longest = larger(input.longest, output.longest);
    int64_t bytes = larger(input.total, output.total);
    int64_t count = has_pair_counts(collective)     ? 0
                    : has_shared_counts(collective) ? bytes
                                                    : longest;
    /* Field by field: clearing whole structs first was a tenth of a small call's time. */
    count >>= input.buffer.element_shift;
    arguments->signature = (hccl_signature){count, root, collective, dtype, op, dtype};
    arguments->input = input.blocks;
    arguments->output = output.blocks;
    arguments->longest_block = longest;
    arguments->bytes = bytes;
    arguments->moves_to_front = *in_place && form->reduces && form->send != ONE_BLOCK;
    arguments->handed_over = false;
    arguments->pack_count = arguments->unpack_count = 0;
    return true;
}

bool read_arguments(const hccl_comm *comm, hccl_collective collective, PyObject *const *given,
                    hccl_arguments *arguments, bool *in_place, held_buffers *held) {
    held->array_count = held->view_count = 0;
    held->tables = NULL;
    bool understood = describe(comm, collective, given, arguments, in_place, held);
    if (!understood) {
        release_buffers(held);
    }
    return understood;
}
