#include "call/buffer.h"

#include <stdlib.h>

#include "device/queued_work.h"

const hccl_datatype PLAIN_BYTE = {.size = 1,
                                  .extent = 1,
                                  .true_end = 1,
                                  .one_run = true,
                                  .predefined = true,
                                  .element = HCCL_UINT8,
                                  .element_bytes = 1,
                                  .pair_value = HCCL_NOT_A_PAIR};

bool refuse_count(const call_buffer *buffer, int64_t count) {
    return count < 0 ? refuse(HCCL_BAD_COUNT, "%s has the count %ld, expected 0 or more",
                              buffer->name, count)
                     : refuse(HCCL_BAD_COUNT, "%s is too small for its counts", buffer->name);
}

/* A view often only marks where a derived datatype or a list of blocks starts. Then the array that
   it views counts too. */
bool may_reach_outside(const call_buffer *buffer, const hccl_datatype *type, int64_t count,
                       byte_range offsets) {
    const user_memory *memory = &buffer->memory;
    if (!memory->has_length) {
        return refuse(HCCL_BAD_BUFFER, "%s has no buffer, but a count of %ld", buffer->name, count);
    }
    bool is_mark = buffer->may_leave_view || !type->predefined || !type->one_run || offsets.low < 0;
    if (is_mark && memory->find_span && !memory->array) {
        byte_range allowed = memory->find_span(memory, true);
        int64_t base = (intptr_t)memory->address;
        if (allowed.low <= base + offsets.low && base + offsets.high <= allowed.high) {
            return true;
        }
    }
    return refuse(HCCL_BAD_COUNT,
                  "%s is too small: it has %ld bytes, but a count of %ld there needs bytes %ld to "
                  "%ld",
                  buffer->name, memory->bytes, count, offsets.low, offsets.high);
}

bool await_stream_of(const call_buffer *buffer, hccl_arguments *arguments, held_resources *held) {
    const user_memory *memory = &buffer->memory;
    bool is_first = !arguments->device_work;
    const void *array = memory->stream == UNKNOWN_STREAM ? NULL : memory->owner;
    if (!add_stream(&arguments->device_work, memory->device, memory->stream, array)) {
        return refuse_for_memory();
    }
    return !is_first || hold(held, free_queued_work, arguments->device_work);
}

int list_spans(const call_buffer *buffer, bool is_written, int number, memory_span *spans,
               int count) {
    const hccl_blocks *blocks = &buffer->blocks;
    for (int i = 0; i < (blocks->offsets ? blocks->count : 1); i++) {
        byte_range addresses = addresses_of(buffer);
        if (blocks->offsets) {
            addresses.low = (intptr_t)blocks->base + blocks->offsets[i];
            addresses.high = addresses.low + blocks->lengths[i];
        }
        if (addresses.low < addresses.high) {
            spans[count++] = (memory_span){addresses, is_written, number};
        }
    }
    return count;
}

static int compare_starts(const void *one, const void *other) {
    int64_t first = ((const memory_span *)one)->addresses.low;
    int64_t second = ((const memory_span *)other)->addresses.low;
    return (first > second) - (first < second);
}

bool find_overlap(memory_span *spans, int count, int numbers[2]) {
    qsort(spans, count, sizeof *spans, compare_starts);
    const memory_span *furthest[2] = {0}; /* Of those read so far, and of those written. */
    for (const memory_span *span = spans; span < spans + count; span++) {
        for (int is_written = !span->is_written; is_written < 2; is_written++) {
            if (furthest[is_written] &&
                span->addresses.low < furthest[is_written]->addresses.high) {
                numbers[0] = furthest[is_written]->number;
                numbers[1] = span->number;
                return true;
            }
        }
        const memory_span **own = &furthest[span->is_written];
        *own = *own && (*own)->addresses.high > span->addresses.high ? *own : span;
    }
    return false;
}
