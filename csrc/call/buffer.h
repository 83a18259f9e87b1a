/* Cuts a buffer into the blocks of a call's input or output. A front end reads its own counts and
   datatypes, and then uses these. They are inline, since they are much of a small call's time. */
#pragma once

#include "call/held_resources.h"
#include "device/device.h"

/* Sums of many such numbers still fit an int64_t. */
#define LARGEST_NUMBER (INT64_C(1) << 48)

/* From `low` up to `high`: addresses, or offsets from one. */
typedef struct {
    int64_t low, high;
} byte_range;

static inline bool ranges_meet(byte_range one, byte_range other) {
    return larger(one.low, other.low) < smaller(one.high, other.high);
}

/* As NumPy has them. */
typedef struct {
    int count;
    const int64_t *sizes, *strides;
} array_dimensions;

/* What is known of the memory behind a buffer. Of compiled code's it is only the address. */
typedef struct user_memory {
    char *address;
    const void *owner; /* The object, or else the address. */
    bool has_length, is_swapped;
    bool is_foreign; /* It lies on a device that we cannot drive. */
    hccl_device *device;
    device_stream stream;               /* On which the program uses it. */
    int64_t bytes;                      /* Without the gaps. */
    const hccl_layout *array;           /* Of an array with gaps. */
    const char *type_name;              /* Of its elements, where their code does not say it all. */
    const array_dimensions *dimensions; /* Of an array that is not in C order. */
    /* For an array: the addresses that it spans, or else those of the array that it views. */
    const void *array_object;
    byte_range (*find_span)(const struct user_memory *memory, bool of_viewed_array);
} user_memory;

typedef struct {
    const char *name;
    user_memory memory;
    const hccl_datatype *type; /* What one count stands for; bytes where each block has its own. */
    hccl_datatype elements;    /* The memory's own, for `type` if the call names none. */
    hccl_blocks blocks;
    int64_t longest, total;
    byte_range reach;    /* The offsets between which its data lies. */
    bool may_leave_view; /* As a halo does. */
} call_buffer;

extern const hccl_datatype PLAIN_BYTE;

/* Call it once `memory` is known. */
static inline void begin_buffer(call_buffer *buffer, const hccl_datatype *type, int blocks) {
    const user_memory *memory = &buffer->memory;
    buffer->type = type;
    buffer->blocks = (hccl_blocks){.base = memory->address,
                                   .array = memory->array,
                                   .device = memory->device,
                                   .count = blocks,
                                   .has_gaps = memory->array};
    buffer->longest = buffer->total = 0;
    buffer->reach = (byte_range){INT64_MAX, INT64_MIN};
}

static inline bool scale(int64_t count, int64_t unit, int64_t *product) {
    return !__builtin_mul_overflow(count, unit, product) && -LARGEST_NUMBER < *product &&
           *product < LARGEST_NUMBER;
}

bool refuse_count(const call_buffer *buffer, int64_t count);
bool may_reach_outside(const call_buffer *buffer, const hccl_datatype *type, int64_t count,
                       byte_range offsets);

/* Adds `count` instances at `offset` to the buffer's reach, and finds their length. */
static inline bool cover(call_buffer *buffer, const hccl_datatype *type, int64_t offset,
                         int64_t count, int64_t *length) {
    int64_t last;
    if (count < 0 || !scale(count, type->size, length) || !scale(count - 1, type->extent, &last) ||
        (buffer->total += *length) >= LARGEST_NUMBER) {
        return refuse_count(buffer, count);
    }
    if (!*length) {
        return true;
    }
    byte_range needed = {offset + type->true_start + smaller(last, 0),
                         offset + type->true_end + larger(last, 0)};
    buffer->reach.low = smaller(buffer->reach.low, needed.low);
    buffer->reach.high = larger(buffer->reach.high, needed.high);
    const user_memory *memory = &buffer->memory;
    bool is_inside = memory->has_length ? needed.low >= 0 && needed.high <= memory->bytes
                                        : (intptr_t)memory->address + needed.low > 0;
    return is_inside || may_reach_outside(buffer, type, count, needed);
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
    if (count < 0 || !scale(count, blocks->count, &all)) {
        return refuse_count(buffer, count);
    }
    if (!cover(buffer, type, offset, all, &bytes)) {
        return false;
    }
    buffer->longest = blocks->length = count * type->size;
    blocks->stride = blocks->count > 1 ? count * type->extent : 0;
    blocks->layout = find_layout(type, count, &offset);
    blocks->offset = offset;
    blocks->has_gaps |= blocks->layout != NULL;
    return true;
}

/* For blocks with counts of their own. Returns room for a count for each block and then a
   displacement for each, which `lay_out_block` replaces in turn. */
static inline int64_t *make_tables(call_buffer *buffer, held_resources *held) {
    hccl_blocks *blocks = &buffer->blocks;
    int64_t *tables = hold_memory(held, 3 * blocks->count * sizeof *tables);
    if (tables) {
        blocks->lengths = tables;
        blocks->offsets = tables + blocks->count;
        blocks->layouts = (const hccl_layout **)(tables + 2 * blocks->count);
    }
    return tables;
}

/* The block starts at byte `displacement * unit`. */
static inline bool lay_out_block(call_buffer *buffer, int block, const hccl_datatype *type,
                                 int64_t count, int64_t displacement, int64_t unit) {
    hccl_blocks *blocks = &buffer->blocks;
    int64_t length = 0, offset = 0;
    if (count && !scale(displacement, unit, &offset)) {
        return refuse(HCCL_BAD_COUNT, "%s is too small for its displacements", buffer->name);
    }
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

/* The addresses between which its data lies. */
static inline byte_range addresses_of(const call_buffer *buffer) {
    const user_memory *memory = &buffer->memory;
    int64_t base = (intptr_t)memory->address;
    return !buffer->total  ? (byte_range){0, 0}
           : memory->array ? memory->find_span(memory, false)
                           : (byte_range){base + buffer->reach.low, base + buffer->reach.high};
}

/* For a buffer of which only the address is known, once its blocks are laid out. */
static inline void find_device_of(call_buffer *buffer) {
    if (host_has_devices) {
        buffer->memory.device = buffer->blocks.device =
            find_device_holding((const void *)addresses_of(buffer).low);
    }
}

/* Makes the call wait for the work that is queued on the stream of a buffer on a device. */
bool await_stream_of(const call_buffer *buffer, hccl_arguments *arguments, held_resources *held);

/* Memory that a call reads or writes without gaps. */
typedef struct {
    byte_range addresses;
    bool is_written;
    int number;
} memory_span;

/* Adds the buffer's blocks with data to `spans`, and returns the new count. */
int list_spans(const call_buffer *buffer, bool is_written, int number, memory_span *spans,
               int count);
/* Finds the numbers of two spans that share memory, unless both are only read. It sorts them. */
bool find_overlap(memory_span *spans, int count, int numbers[2]);
