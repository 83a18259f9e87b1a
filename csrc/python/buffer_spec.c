#include "buffer_spec.h"

#include <stdlib.h>

static bool scale(int64_t count, int64_t unit, int64_t *product) {
    return !__builtin_mul_overflow(count, unit, product) && -LARGEST_NUMBER < *product &&
           *product < LARGEST_NUMBER;
}

/* Adds `count` instances at `offset` to the buffer's reach, and finds their length. */
static bool cover(buffer_spec *spec, const hccl_datatype *type, int64_t offset, int64_t count,
                  int64_t *length) {
    int64_t last;
    if (count < 0 || !scale(count, type->size, length) || !scale(count - 1, type->extent, &last)) {
        return false;
    }
    if (*length) {
        spec->reach.low = smaller(spec->reach.low, offset + type->true_start + smaller(last, 0));
        spec->reach.high = larger(spec->reach.high, offset + type->true_end + larger(last, 0));
        spec->has_derived_type |= !type->predefined || !type->one_run;
    }
    spec->total += *length;
    return spec->total < LARGEST_NUMBER;
}

/* NULL if so many instances are one run, and `offset` then moves to its start. */
static const hccl_layout *find_layout(const hccl_datatype *type, int64_t count, int64_t *offset) {
    if (count && !(type->one_run && (count == 1 || type->extent == type->size))) {
        return type->layout;
    }
    *offset += type->true_start;
    return NULL;
}

static bool count_instances(const user_buffer *buffer, int64_t offset, int64_t *count) {
    if (buffer->counts) {
        return read_integer(buffer->counts, count);
    }
    int64_t bytes = buffer->memory.bytes - offset, extent = buffer->type.extent;
    if (extent <= 0) {
        return false;
    }
    *count = extent & (extent - 1) ? bytes / extent : bytes >> __builtin_ctzll(extent);
    return *count * extent == bytes;
}

static bool lay_out_evenly(buffer_spec *spec, int blocks) {
    const user_buffer *buffer = &spec->buffer;
    const hccl_datatype *type = &buffer->type;
    int64_t offset = 0, count, all, bytes;
    if ((buffer->displacements && !(read_integer(buffer->displacements, &offset) && offset >= 0 &&
                                    scale(offset, type->extent, &offset))) ||
        !count_instances(buffer, offset, &count)) {
        return false;
    }
    if (blocks > 1 && !buffer->counts) {
        if (count % blocks) {
            return false;
        }
        count /= blocks;
    }
    if (!scale(count, blocks, &all) || !cover(spec, type, offset, all, &bytes)) {
        return false;
    }
    spec->longest = spec->blocks.length = count * type->size;
    spec->blocks.stride = blocks > 1 ? count * type->extent : 0;
    spec->blocks.layout = find_layout(type, count, &offset);
    spec->blocks.offset = offset;
    spec->blocks.has_gaps = spec->blocks.layout;
    return true;
}

/* ---- Blocks with counts of their own ---- */

static bool read_counts(const spec_form *form, const user_buffer *buffer, int64_t *counts) {
    int blocks = form->block_count;
    int64_t count = 1, extra = 0;
    if (form->shared_counts) {
        if (buffer->displacements || !count_instances(buffer, 0, &count) ||
            !read_integers(form->shared_counts, blocks, counts)) {
            return false;
        }
        for (int i = 0; i < blocks && count >= 0; i++) {
            count -= counts[i];
        }
        return count == 0;
    }
    if (buffer->counts && (form->role == TYPED_BLOCKS || !PyLong_Check(buffer->counts))) {
        return read_integers(buffer->counts, blocks, counts);
    }
    if (form->role == COUNTED_BLOCKS) {
        if (!count_instances(buffer, 0, &count)) {
            return false;
        }
        extra = buffer->counts ? 0 : count % blocks;
        count /= buffer->counts ? 1 : blocks;
    }
    for (int i = 0; i < blocks; i++) {
        counts[i] = count + (i < extra);
    }
    return true;
}

static bool read_displacements(const spec_form *form, const user_buffer *buffer,
                               const int64_t *counts, int64_t *displacements) {
    bool is_typed = form->role == TYPED_BLOCKS;
    if (is_typed && !buffer->counts != !buffer->displacements) {
        return false;
    }
    if (buffer->displacements) {
        return read_integers(buffer->displacements, form->block_count, displacements);
    }
    int64_t next = 0;
    for (int i = 0; i < form->block_count && llabs(next) < LARGEST_NUMBER; i++) {
        displacements[i] = next;
        next += is_typed ? 0 : counts[i];
    }
    return llabs(next) < LARGEST_NUMBER;
}

static bool lay_out_by_counts(const spec_form *form, buffer_spec *spec, held_resources *held) {
    const user_buffer *buffer = &spec->buffer;
    int blocks = form->block_count;
    bool is_typed = form->role == TYPED_BLOCKS;
    /* The first two tables hold counts and displacements until they are turned into bytes. */
    int64_t *lengths = hold(held, free, malloc(3 * blocks * sizeof *lengths));
    if (!lengths || (is_typed && sequence_size(buffer->datatypes) != blocks)) {
        return false;
    }
    int64_t *offsets = lengths + blocks;
    const hccl_layout **layouts = (const hccl_layout **)(offsets + blocks);
    if (!read_counts(form, buffer, lengths) ||
        !read_displacements(form, buffer, lengths, offsets)) {
        return false;
    }
    hccl_datatype type = buffer->type;
    PyObject *described = NULL;
    for (int i = 0; i < blocks; i++) {
        int64_t count = form->neighbours && form->neighbours[i] < 0 ? 0 : lengths[i];
        if (is_typed && count && item(buffer->datatypes, i) != described &&
            !((described = item(buffer->datatypes, i)) &&
              describe_datatype(described, &type, held))) {
            return false;
        }
        if (!scale(offsets[i], is_typed ? 1 : type.extent, &offsets[i]) ||
            !cover(spec, &type, offsets[i], count, &lengths[i])) {
            return false;
        }
        spec->longest = larger(spec->longest, lengths[i]);
        layouts[i] = find_layout(&type, count, &offsets[i]);
        spec->blocks.has_gaps |= layouts[i] != NULL;
    }
    spec->blocks.lengths = lengths;
    spec->blocks.offsets = offsets;
    spec->blocks.layouts = layouts;
    return true;
}

static int compare_starts(const void *one, const void *other) {
    int64_t first = ((const byte_range *)one)->low, second = ((const byte_range *)other)->low;
    return (first > second) - (first < second);
}

static bool sorted_blocks_are_apart(const hccl_blocks *blocks) {
    byte_range *ranges = malloc(blocks->count * sizeof *ranges);
    int count = 0, apart = 1;
    for (int i = 0; ranges && i < blocks->count; i++) {
        if (blocks->lengths[i]) {
            ranges[count++] =
                (byte_range){blocks->offsets[i], blocks->offsets[i] + blocks->lengths[i]};
        }
    }
    if (ranges) {
        qsort(ranges, count, sizeof *ranges, compare_starts);
    }
    while (apart < count && ranges[apart - 1].high <= ranges[apart].low) {
        apart++;
    }
    free(ranges);
    return apart == count;
}

static bool blocks_are_apart(const hccl_blocks *blocks) {
    int64_t end = INT64_MIN;
    for (int i = 0; i < blocks->count; i++) {
        if (blocks->lengths[i] && blocks->offsets[i] < end) {
            return sorted_blocks_are_apart(blocks);
        }
        end = blocks->lengths[i] ? blocks->offsets[i] + blocks->lengths[i] : end;
    }
    return true;
}

bool read_buffer_spec(const spec_form *form, PyObject *specification, buffer_spec *spec,
                      held_resources *held) {
    user_buffer *buffer = &spec->buffer;
    buffer->memory.is_on_device = false;
    if (!(form->role == TYPED_BLOCKS ? read_typed_buffer
                                     : read_buffer)(specification, form->written, buffer, held)) {
        return false;
    }
    int blocks = form->role == ONE_BLOCK ? 1 : form->block_count;
    spec->blocks = (hccl_blocks){
        .base = buffer->memory.address, .array = buffer->memory.array, .count = blocks};
    spec->longest = spec->total = 0;
    spec->reach = (byte_range){INT64_MAX, INT64_MIN};
    spec->has_derived_type = false;
    bool has_counts = form->role >= COUNTED_BLOCKS;
    if (!(has_counts ? lay_out_by_counts(form, spec, held) : lay_out_evenly(spec, blocks))) {
        return false;
    }
    if (has_counts && form->written && !form->neighbours && !spec->blocks.has_gaps &&
        !blocks_are_apart(&spec->blocks)) {
        return false;
    }
    spec->blocks.has_gaps |= buffer->memory.array != NULL;
    return may_reach(&buffer->memory, spec->reach, spec->has_derived_type || form->neighbours);
}

static bool a_block_meets(const buffer_spec *spec, byte_range addresses) {
    const hccl_blocks *blocks = &spec->blocks;
    if (!blocks->offsets || blocks->has_gaps) {
        return true;
    }
    for (int i = 0; i < blocks->count; i++) {
        int64_t start = (intptr_t)blocks->base + blocks->offsets[i];
        if (ranges_meet((byte_range){start, start + blocks->lengths[i]}, addresses)) {
            return true;
        }
    }
    return false;
}

bool specs_meet(const buffer_spec *one, const buffer_spec *other) {
    byte_range first = addresses_of(&one->buffer.memory, one->reach);
    byte_range second = addresses_of(&other->buffer.memory, other->reach);
    return ranges_meet(first, second) && a_block_meets(one, second) && a_block_meets(other, first);
}
