#include "frontend/python/buffer_spec.h"

#include <stdlib.h>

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

static bool read_even_blocks(buffer_spec *spec) {
    const user_buffer *buffer = &spec->given;
    int blocks = spec->laid.blocks.count;
    int64_t offset = 0, count;
    if ((buffer->displacements && !(read_integer(buffer->displacements, &offset) && offset >= 0 &&
                                    scale(offset, buffer->type.extent, &offset))) ||
        !count_instances(buffer, offset, &count)) {
        return false;
    }
    if (blocks > 1 && !buffer->counts) {
        if (count % blocks) {
            return false;
        }
        count /= blocks;
    }
    return lay_out_evenly(&spec->laid, offset, count);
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

static bool read_counted_blocks(const spec_form *form, buffer_spec *spec, held_resources *held) {
    const user_buffer *buffer = &spec->given;
    int blocks = form->block_count;
    bool is_typed = form->role == TYPED_BLOCKS;
    /* The first two tables hold counts and displacements until they are turned into bytes. */
    int64_t *counts = hold(held, free, malloc(BLOCK_TABLES * blocks * sizeof *counts));
    if (!counts || (is_typed && sequence_size(buffer->datatypes) != blocks)) {
        return false;
    }
    int64_t *displacements = counts + blocks;
    if (!read_counts(form, buffer, counts) ||
        !read_displacements(form, buffer, counts, displacements)) {
        return false;
    }
    set_tables(&spec->laid, counts);
    hccl_datatype type = buffer->type;
    PyObject *described = NULL;
    for (int i = 0; i < blocks; i++) {
        int64_t count = form->neighbours && form->neighbours[i] < 0 ? 0 : counts[i], offset;
        if (is_typed && count && item(buffer->datatypes, i) != described &&
            !((described = item(buffer->datatypes, i)) &&
              describe_datatype(described, &type, held))) {
            return false;
        }
        if (!scale(displacements[i], is_typed ? 1 : type.extent, &offset) ||
            !lay_out_block(&spec->laid, i, &type, offset, count)) {
            return false;
        }
    }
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
    user_buffer *buffer = &spec->given;
    call_buffer *laid = &spec->laid;
    buffer->memory.is_on_device = false;
    if (!(form->role == TYPED_BLOCKS ? read_typed_buffer
                                     : read_buffer)(specification, form->written, buffer, held)) {
        return false;
    }
    int blocks = form->role == ONE_BLOCK ? 1 : form->block_count;
    begin_buffer(laid, buffer->memory.address, &buffer->type, blocks);
    laid->blocks.array = buffer->memory.array;
    bool has_counts = form->role >= COUNTED_BLOCKS;
    if (!(has_counts ? read_counted_blocks(form, spec, held) : read_even_blocks(spec))) {
        return false;
    }
    if (has_counts && form->written && !form->neighbours && !laid->blocks.has_gaps &&
        !blocks_are_apart(&laid->blocks)) {
        return false;
    }
    laid->blocks.has_gaps |= buffer->memory.array != NULL;
    return may_reach(&buffer->memory, laid->reach, laid->has_derived_type || form->neighbours);
}
