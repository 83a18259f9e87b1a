#include "call/array_order.h"

#include <string.h>

uint8_t order_of(const call_buffer *buffer) {
    const array_dimensions *dimensions = buffer ? buffer->memory.dimensions : NULL;
    int long_dimensions = 0;
    for (int i = 0; dimensions && i < dimensions->count; i++) {
        long_dimensions += dimensions->sizes[i] > 1;
    }
    if (long_dimensions < 2 || !buffer->type->predefined || buffer->type == &PLAIN_BYTE ||
        !buffer->total) {
        return 0;
    }
    return buffer->memory.array ? BY_VIEWS_INDICES : BY_FORTRANS_MEMORY;
}

static void release_layout(void *layout) { hccl_free_layout(layout); }

const hccl_layout *hold_array_layout(const call_buffer *buffer, bool last_is_fastest,
                                     held_resources *held) {
    const array_dimensions *given = buffer->memory.dimensions;
    int64_t sizes[given->count], strides[given->count];
    for (int i = 0; i < given->count; i++) {
        int from = last_is_fastest ? i : given->count - 1 - i;
        sizes[i] = given->sizes[from];
        strides[i] = given->strides[from];
    }
    return hold(held, release_layout,
                hccl_layout_of_array(given->count, sizes, strides, buffer->elements.size));
}

static bool end_alike(const array_dimensions *one, const array_dimensions *other) {
    int count = smaller(one->count, other->count);
    return !memcmp(one->sizes + one->count - count, other->sizes + other->count - count,
                   count * sizeof *one->sizes);
}

bool align_orders(call_buffer *one, call_buffer *other, held_resources *held) {
    if ((order_of(one) | order_of(other)) != BOTH_ORDERS ||
        !end_alike(one->memory.dimensions, other->memory.dimensions)) {
        return true;
    }
    call_buffer *fortrans = one->memory.array ? other : one;
    fortrans->blocks.has_gaps = true;
    fortrans->blocks.array = fortrans->memory.array = hold_array_layout(fortrans, true, held);
    return fortrans->memory.array;
}

bool describe_orders(hccl_arguments *arguments, const call_buffer *read, const call_buffer *written,
                     held_resources *held) {
    arguments->input_order = order_of(read);
    arguments->output_order = order_of(written);
    int collective = arguments->signature.collective;
    /* A block of a Fortran-order array is not what its first index selects. */
    bool gets_whole_array =
        (collective == HCCL_BCAST && arguments->output_order) ||
        (collective == HCCL_SCATTER && arguments->output_order == BY_FORTRANS_MEMORY);
    bool can_reorder = gets_whole_array && written->total == written->memory.bytes;
    return !can_reorder ||
           (arguments->in_other_order = hold_array_layout(written, !written->memory.array, held));
}
