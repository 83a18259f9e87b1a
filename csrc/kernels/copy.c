#include "copy.h"

#include "runtime.h"

/* A prime, so that the trials fall on every step of a plan in turn. */
enum { SMALLEST_TIMED_COPY = 4 << 10, COPIES_BETWEEN_TRIALS = 37 };

#ifdef __x86_64__
#include <immintrin.h>

enum { VECTORS = 4, STEP = VECTORS * sizeof(__m256i) };

__attribute__((target("avx2"))) static inline void copy_step(char *to, const char *from) {
    __m256i loaded[VECTORS];
    for (int i = 0; i < VECTORS; i++) {
        loaded[i] = _mm256_loadu_si256((const __m256i *)from + i);
    }
    for (int i = 0; i < VECTORS; i++) {
        _mm256_storeu_si256((__m256i *)to + i, loaded[i]);
    }
}

/* The first and the last step overlap the aligned ones between them. */
__attribute__((target("avx2"))) static void copy_by_vectors(char *to, const char *from,
                                                            size_t bytes) {
    copy_step(to, from);
    for (size_t at = STEP - (uintptr_t)to % STEP; at < bytes - STEP; at += STEP) {
        copy_step(to + at, from + at);
    }
    copy_step(to + bytes - STEP, from + bytes - STEP);
}

/* A fifth faster than the narrow stores. Returns how many bytes it has copied. */
__attribute__((target("avx"))) static size_t stream_wide(char *to, const char *from, size_t bytes) {
    __m256i loaded[VECTORS];
    size_t at = 0;
    for (; bytes - at >= STEP; at += STEP) {
        for (int i = 0; i < VECTORS; i++) {
            loaded[i] = _mm256_loadu_si256((const __m256i *)(from + at) + i);
        }
        for (int i = 0; i < VECTORS; i++) {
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

#else /* Only x86 has streaming stores here. */

void hccl_stream_copy(void *destination, const void *source, size_t bytes) {
    if (bytes) {
        memcpy(destination, source, bytes);
    }
}

void hccl_stream_fence(void) {}

#endif

void copy_many_bytes(char *to, const char *from, size_t bytes) {
#ifdef __x86_64__
    /* memcpy uses `rep movsb`, which on Zen is ten times slower for some pairs of addresses. */
    if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx2")) {
        copy_by_vectors(to, from, bytes);
        return;
    }
#endif
    memcpy(to, from, bytes);
}

bool choose_streaming(store_chooser *chooser) {
    return chooser->streams != (++chooser->copies % COPIES_BETWEEN_TRIALS == 0);
}

void learn_from_stores(store_chooser *chooser, bool streamed, int64_t began_ns, size_t bytes) {
    int64_t ns_per_mib = 1 + ((now_ns() - began_ns) << 20) / bytes;
    int64_t *estimate = &chooser->ns_per_mib[streamed];
    /* A copy that was interrupted or took page faults must not count for much. */
    *estimate = *estimate ? (*estimate + smaller(ns_per_mib, 2 * *estimate)) / 2 : ns_per_mib;
    /* Streaming must win clearly, since its reader has to go to memory. */
    chooser->streams = 3 * chooser->ns_per_mib[true] < 2 * chooser->ns_per_mib[false];
}

void copy_for_another_core(store_chooser *chooser, char *to, const char *from, size_t bytes) {
    if (bytes < SMALLEST_TIMED_COPY) {
        copy_cached(to, from, bytes);
        return;
    }
    bool streams = choose_streaming(chooser);
    int64_t began = now_ns();
    if (streams) {
        hccl_stream_copy(to, from, bytes);
        hccl_stream_fence();
    } else {
        copy_cached(to, from, bytes);
    }
    learn_from_stores(chooser, streams, began, bytes);
}
