/* Copies that bypass the cache. Only x86 has instructions here; elsewhere they are plain ones. */
#include "reduce_stream.h"

#include <string.h>

#include "reduce.h"

#ifdef __x86_64__
#include <emmintrin.h>

void hccl_stream_copy(void *destination, const void *source, size_t bytes)
{
    if (bytes == 0)
        return;
    char *to = destination;
    const char *from = source;
    /* Only whole lines are streamed: a partly written one costs a trip to memory. */
    size_t at = bytes_before_line(to, bytes);
    memcpy(to, from, at);
    for (; bytes - at >= STREAM_LINE; at += STREAM_LINE)
        for (size_t part = 0; part < STREAM_LINE; part += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + at + part),
                             _mm_loadu_si128((const void *)(from + at + part)));
    memcpy(to + at, from + at, bytes - at);
}

void hccl_stream_fence(void)
{
    _mm_sfence();
}

#else

void hccl_stream_copy(void *destination, const void *source, size_t bytes)
{
    if (bytes)
        memcpy(destination, source, bytes);
}

void hccl_stream_fence(void) {}

#endif
