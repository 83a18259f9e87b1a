/* What streaming copies and streaming kernels share. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { STREAM_LINE = 64 };

/* How many of `bytes` lie before the first cache line boundary. */
static inline size_t bytes_before_line(const void *start, size_t bytes) {
    size_t gap = -(uintptr_t)start % STREAM_LINE;
    return gap < bytes ? gap : bytes;
}
