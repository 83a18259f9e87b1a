/* Cuts a buffer into the blocks of a call's input or output, or declines. Needs the GIL. */
#pragma once

#include "buffers.h"

/* How much of a collective's vector one of its buffers holds. */
typedef enum { UNUSED, ONE_BLOCK, EVEN_BLOCKS, COUNTED_BLOCKS, TYPED_BLOCKS } buffer_role;

typedef struct {
    buffer_role role;
    int block_count; /* Unless it is one block. */
    bool written;
    PyObject *shared_counts; /* Reduce_scatter has its counts as an argument. */
    const int *neighbours;   /* Of a neighbourhood collective, by block. Negative for none. */
} spec_form;

typedef struct {
    user_buffer buffer;
    hccl_blocks blocks;
    int64_t longest, total;
    byte_range reach; /* The offsets between which its data lies. */
    bool has_derived_type;
} buffer_spec;

bool read_buffer_spec(const spec_form *form, PyObject *specification, buffer_spec *spec,
                      held_resources *held);

/* Whether there is more than its data between the ends of its reach, counted blocks aside. */
static inline bool is_sparse(const buffer_spec *spec) {
    const hccl_blocks *blocks = &spec->blocks;
    return blocks->has_gaps || (blocks->count > 1 && blocks->stride != blocks->length);
}

/* Whether they may share a byte. */
bool specs_meet(const buffer_spec *one, const buffer_spec *other);
