/* Cuts a buffer into the blocks of a call's input or output. Each door reads its own counts and
   datatypes, and then uses these. They are inline, since they are much of a small call's time. */
#pragma once

#include "engine/engine.h"

/* Sums of many such numbers still fit an int64_t. */
#define LARGEST_NUMBER (INT64_C(1) << 48)

/* From `low` up to `high`: addresses, or offsets from one. */
typedef struct {
    int64_t low, high;
} byte_range;

static inline bool ranges_meet(byte_range one, byte_range other) {
    return larger(one.low, other.low) < smaller(one.high, other.high);
}

/* How much of a collective's vector one of its buffers holds. */
typedef enum { UNUSED, ONE_BLOCK, EVEN_BLOCKS, COUNTED_BLOCKS, TYPED_BLOCKS } buffer_role;

typedef struct {
    const hccl_datatype *type; /* What one count stands for; bytes where each block has its own. */
    hccl_blocks blocks;
    int64_t longest, total;
    byte_range reach; /* The offsets between which its data lies. */
    bool has_derived_type;
} call_buffer;

static inline void begin_buffer(call_buffer *buffer, char *base, const hccl_datatype *type,
                                int blocks) {
    buffer->type = type;
    buffer->blocks = (hccl_blocks){.base = base, .count = blocks};
    buffer->longest = buffer->total = 0;
    buffer->reach = (byte_range){INT64_MAX, INT64_MIN};
    buffer->has_derived_type = false;
}

static inline bool scale(int64_t count, int64_t unit, int64_t *product) {
    return !__builtin_mul_overflow(count, unit, product) && -LARGEST_NUMBER < *product &&
           *product < LARGEST_NUMBER;
}

/* Adds `count` instances at `offset` to the buffer's reach, and finds their length. */
static inline bool cover(call_buffer *buffer, const hccl_datatype *type, int64_t offset,
                         int64_t count, int64_t *length) {
    int64_t last;
    if (count < 0 || !scale(count, type->size, length) || !scale(count - 1, type->extent, &last)) {
        return false;
    }
    if (*length) {
        byte_range *reach = &buffer->reach;
        reach->low = smaller(reach->low, offset + type->true_start + smaller(last, 0));
        reach->high = larger(reach->high, offset + type->true_end + larger(last, 0));
        buffer->has_derived_type |= !type->predefined || !type->one_run;
    }
    buffer->total += *length;
    return buffer->total < LARGEST_NUMBER;
}

/* NULL if so many instances are one run, and `offset` then moves to its start. */
static inline const hccl_layout *find_layout(const hccl_datatype *type, int64_t count,
                                             int64_t *offset) {
    if (count && !(type->one_run && (count == 1 || type->extent == type->size))) {
        return type->layout;
    }
    *offset += type->true_start;
    return NULL;
}

/* Blocks of `count` instances each, side by side from byte `offset`. */
static inline bool lay_out_evenly(call_buffer *buffer, int64_t offset, int64_t count) {
    const hccl_datatype *type = buffer->type;
    hccl_blocks *blocks = &buffer->blocks;
    int64_t all, bytes;
    if (!scale(count, blocks->count, &all) || !cover(buffer, type, offset, all, &bytes)) {
        return false;
    }
    buffer->longest = blocks->length = count * type->size;
    blocks->stride = blocks->count > 1 ? count * type->extent : 0;
    blocks->layout = find_layout(type, count, &offset);
    blocks->offset = offset;
    blocks->has_gaps = blocks->layout;
    return true;
}

/* Blocks with counts of their own need this many tables, each with an int64_t for every block. */
enum { BLOCK_TABLES = 3 };

static inline void set_tables(call_buffer *buffer, int64_t *tables) {
    hccl_blocks *blocks = &buffer->blocks;
    blocks->lengths = tables;
    blocks->offsets = tables + blocks->count;
    blocks->layouts = (const hccl_layout **)(tables + 2 * blocks->count);
}

/* `offset` is in bytes. */
static inline bool lay_out_block(call_buffer *buffer, int block, const hccl_datatype *type,
                                 int64_t offset, int64_t count) {
    hccl_blocks *blocks = &buffer->blocks;
    int64_t length;
    if (!cover(buffer, type, offset, count, &length)) {
        return false;
    }
    const hccl_layout *layout = find_layout(type, count, &offset);
    ((int64_t *)blocks->lengths)[block] = length;
    ((int64_t *)blocks->offsets)[block] = offset;
    ((const hccl_layout **)blocks->layouts)[block] = layout;
    buffer->longest = larger(buffer->longest, length);
    blocks->has_gaps |= layout != NULL;
    return true;
}

/* Whether there is more than its data between the ends of its reach, counted blocks aside. */
static inline bool is_sparse(const call_buffer *buffer) {
    const hccl_blocks *blocks = &buffer->blocks;
    return blocks->has_gaps || (blocks->count > 1 && blocks->stride != blocks->length);
}

static inline bool a_block_meets(const hccl_blocks *blocks, byte_range addresses) {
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

/* Whether they may share a byte, given the addresses between which each lies. */
static inline bool buffers_meet(const call_buffer *one, byte_range its_addresses,
                                const call_buffer *other, byte_range others_addresses) {
    return ranges_meet(its_addresses, others_addresses) &&
           a_block_meets(&one->blocks, others_addresses) &&
           a_block_meets(&other->blocks, its_addresses);
}
