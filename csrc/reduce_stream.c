/* Copies that bypass the cache. Only x86 has instructions here; elsewhere they are plain ones. */
#include "reduce_stream.h"

#include <string.h>

#include "reduce.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { STEP = 2 * STREAM_LINE };

/* A fifth faster than the narrow stores. Returns how many bytes it has copied. */
__attribute__((target("avx"))) static size_t stream_wide(char *to, const char *from, size_t bytes) {
    __m256i loaded[STEP / sizeof(__m256i)];
    size_t at = 0;
    for (; bytes - at >= STEP; at += STEP) {
        for (size_t i = 0; i < STEP / sizeof(__m256i); i++) {
            loaded[i] = _mm256_loadu_si256((const __m256i *)(from + at) + i);
        }
        for (size_t i = 0; i < STEP / sizeof(__m256i); i++) {
            _mm256_stream_si256((__m256i *)(to + at) + i, loaded[i]);
        }
    }
    return at;
}

void hccl_stream_copy(void *destination, const void *source, size_t bytes) {
    if (bytes == 0) {
        return;
    }
    char *to = destination;
    const char *from = source;
    /* Only whole lines are streamed: a partly written one costs a trip to memory. */
    size_t at = bytes_before_line(to, bytes);
    memcpy(to, from, at);
    if (__builtin_cpu_supports("avx")) {
        at += stream_wide(to + at, from + at, bytes - at);
    }
    for (; bytes - at >= STREAM_LINE; at += STREAM_LINE) {
        for (size_t part = 0; part < STREAM_LINE; part += sizeof(__m128i)) {
            _mm_stream_si128((__m128i *)(to + at + part),
                             _mm_loadu_si128((const void *)(from + at + part)));
        }
    }
    memcpy(to + at, from + at, bytes - at);
}

void hccl_stream_fence(void) { _mm_sfence(); }

#else

void hccl_stream_copy(void *destination, const void *source, size_t bytes) {
    if (bytes) {
        memcpy(destination, source, bytes);
    }
}

void hccl_stream_fence(void) {}

#endif
