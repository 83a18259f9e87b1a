/* The buffers and the op of one call, which a plan refers to by number. */
#pragma once

#include "mpi/datatype.h"
#include "plan/signature.h"

/* Where the blocks of a buffer lie, in bytes. A table replaces `stride`, `length` or `layout`.
   Lengths leave the gaps out. `hccl_view` says what an offset, a layout and an array mean together.
 */
typedef struct {
    char *base;
    int64_t offset, stride, length;
    const int64_t *offsets, *lengths;
    const struct hccl_layout *layout, *const *layouts, *array;
    struct hccl_device *device; /* NULL if the processor can reach it. */
    int count;
    bool has_gaps; /* In any block. */
} hccl_blocks;

/* One end of a transfer in a batch. */
typedef struct {
    hccl_blocks data;
    int peer, number; /* `number` counts the batch's sends, or its receives. */
    uint8_t dtype, order;
    bool sending;
    bool meets_output; /* As `input_meets_output` below. */
} hccl_batch_item;

/* Computes `left op right` into `right`, and returns whether it could. */
typedef bool hccl_op_applier(const void *op, void *left, void *right, int64_t count,
                             const hccl_datatype *type);

typedef struct {
    hccl_signature signature;
    hccl_blocks input, output;
    int64_t longest_block, bytes;
    int64_t operand_bytes; /* Of a kernel's element, which is never cut. Else 0. */
    /* For a user's op: what stands for it, how to apply that, and the datatype to apply it to. */
    const void *user_op;
    hccl_op_applier *apply_user_op;
    const struct hccl_datatype *user_datatype;
    struct queued_work *device_work; /* NULL unless a buffer lies on a device. */
    const hccl_batch_item *items;
    int item_count;
    float timeout; /* In seconds, if the call has one of its own. Else 0. */
    uint8_t input_order, output_order; /* 0, BY_VIEWS_INDICES or BY_FORTRANS_MEMORY. */
    /* If the output can be put in the other order after the call: its layout in that one. */
    const struct hccl_layout *in_other_order;
    bool moves_to_front; /* An in-place reduce-scatter leaves its block at the buffer's start. */
    bool input_meets_output; /* They interleave and may overlap, so the input is copied first. */
    bool handed_over;        /* MPI will run the call; the plan only compares the signatures. */
} hccl_arguments;

/* ---- From here on for C only ---- */

static inline int64_t block_length(const hccl_blocks *blocks, int block) {
    return blocks->lengths ? blocks->lengths[block] : blocks->length;
}

/* A buffer of one block may have a table of all ranks' lengths. */
static inline int64_t own_length(const hccl_blocks *blocks, int block) {
    return blocks->count == 1 && !blocks->offsets ? blocks->length : block_length(blocks, block);
}

static inline int64_t block_offset(const hccl_blocks *blocks, int block) {
    return blocks->offsets ? blocks->offsets[block] : blocks->offset + block * blocks->stride;
}

static inline hccl_view block_view(const hccl_blocks *blocks, int block) {
    const hccl_layout *layout = blocks->layouts ? blocks->layouts[block] : blocks->layout;
    return (hccl_view){blocks->base, block_offset(blocks, block), layout, blocks->array};
}

static inline bool block_has_gaps(const hccl_blocks *blocks, int block) {
    return blocks->has_gaps && (!blocks->layouts || blocks->layouts[block] || blocks->array);
}

static inline bool has_any_gaps(const hccl_arguments *arguments) {
    return arguments->input.has_gaps || arguments->output.has_gaps;
}
