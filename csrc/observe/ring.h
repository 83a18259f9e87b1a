/* Records that await the trace's writer. When it is full, a new one replaces the oldest. */
#pragma once

#include <stdint.h>
#include <string.h>

typedef struct {
    char *records;
    size_t record_bytes, room;
    uint64_t added, taken;
} record_ring;

static inline void *record_at(const record_ring *ring, uint64_t number) {
    return ring->records + number % ring->room * ring->record_bytes;
}

static inline void *add_record(record_ring *ring) { return record_at(ring, ring->added++); }

static inline size_t take_oldest(record_ring *ring, void *taken, size_t most,
                                 uint64_t *overwritten) {
    uint64_t untaken = ring->added - ring->taken;
    *overwritten = untaken > ring->room ? untaken - ring->room : 0;
    ring->taken += *overwritten;
    size_t count = 0;
    for (; count < most && ring->taken < ring->added; count++) {
        memcpy((char *)taken + count * ring->record_bytes, record_at(ring, ring->taken++),
               ring->record_bytes);
    }
    return count;
}
