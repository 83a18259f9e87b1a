/* The loop that all kernels share, and one instruction set's table of them.
   See reduce_vector.h. */
#pragma once

#include <stdbool.h>

#include "kernels/copy.h"
#include "kernels/divide_kernels.h"
#include "kernels/reduce_ops.h"
#include "kernels/reduce.h"

/* Each kernel passes a constant recipe to the inlined loop, so no call through it remains. */
typedef struct {
    size_t element_bytes;
    size_t vector_bytes; /* of memory, to fill the accumulator's lanes */
    vector (*widen)(vector);
    vector (*combine)(vector, vector);
    vector (*finish)(vector);
} recipe;

/* Independent accumulators hide the latency of `combine`. */
enum { BLOCK_VECTORS = 4 };

#define ALWAYS_INLINE INLINE __attribute__((always_inline))

/* Folds `count` adjacent vectors of `bytes` each, from offset `at` of every source. All is read
   before the caller writes, which lets the result be one of the sources. */
ALWAYS_INLINE void fold_vectors(recipe how, vector *totals, int count, size_t bytes,
                                const char *first, const char *second, const void *const *sources,
                                int source_count, size_t at) {
    for (int i = 0; i < count; i++) {
        totals[i] = how.combine(how.widen(load(first + at + i * bytes, bytes)),
                                how.widen(load(second + at + i * bytes, bytes)));
    }
    for (int source = 2; source < source_count; source++) {
        const char *next = (const char *)sources[source] + at;
        for (int i = 0; i < count; i++) {
            totals[i] = how.combine(totals[i], how.widen(load(next + i * bytes, bytes)));
        }
    }
    for (int i = 0; i < count; i++) {
        totals[i] = how.finish(totals[i]);
    }
}

/* Folds the bytes from `at` to `end`. Streaming needs result + at to start a cache line. */
ALWAYS_INLINE void fold_range(recipe how, char *result, const void *const *sources,
                              int source_count, size_t at, size_t end, bool streaming) {
    const char *first = sources[0], *second = sources[1];
    const size_t width = how.vector_bytes, block = BLOCK_VECTORS * width;
    vector totals[BLOCK_VECTORS];

    for (; end - at >= block; at += block) {
        fold_vectors(how, totals, BLOCK_VECTORS, width, first, second, sources, source_count, at);
        for (int i = 0; i < BLOCK_VECTORS; i++) {
            if (streaming) {
                stream(result + at + i * width, totals[i], width);
            } else {
                store(result + at + i * width, totals[i], width);
            }
        }
    }
    for (; end - at >= width; at += width) {
        fold_vectors(how, totals, 1, width, first, second, sources, source_count, at);
        store(result + at, totals[0], width);
    }
    while (at < end) {
        size_t step = HAS_MASKS ? end - at : how.element_bytes;
        fold_vectors(how, totals, 1, step, first, second, sources, source_count, at);
        store(result + at, totals[0], step);
        at += step;
    }
}

typedef void range_folder(char *result, const void *const *sources, int source_count, size_t at,
                          size_t end, bool streaming);

__attribute__((noinline)) static void fold_streaming(char *result, const void *const *sources,
                                                     int source_count, size_t elements,
                                                     size_t element_bytes, range_folder *fold) {
    size_t bytes = elements * element_bytes, head = bytes_before_line(result, bytes);
    if (head % element_bytes) { /* No element starts a cache line. */
        head = bytes;
    }
    fold(result, sources, source_count, 0, head, false);
    fold(result, sources, source_count, head, bytes, true);
}

#define DEFINE_KERNEL(name, element_bytes, ...)                                                    \
    TARGET __attribute__((noinline, flatten)) static void name##_range(                            \
        char *result, const void *const *sources, int count, size_t at, size_t end,                \
        bool streaming) {                                                                          \
        fold_range((recipe){element_bytes, __VA_ARGS__}, result, sources, count, at, end,          \
                   streaming);                                                                     \
    }                                                                                              \
    static void name##_cached(void *result, const void *const *sources, int count,                 \
                              size_t length) {                                                     \
        name##_range(result, sources, count, 0, length * (element_bytes), false);                  \
    }                                                                                              \
    static void name##_streaming(void *result, const void *const *sources, int count,              \
                                 size_t length) {                                                  \
        fold_streaming(result, sources, count, length, element_bytes, name##_range);               \
    }

#define INTEGER_KERNEL(type, op)                                                                   \
    DEFINE_KERNEL(type##_##op, sizeof(type##_t), VECTOR_BYTES, unchanged, type##_##op, unchanged)

#define INTEGER_KERNELS(bits)                                                                      \
    INTEGER_KERNEL(uint##bits, sum)                                                                \
    INTEGER_KERNEL(uint##bits, prod)                                                               \
    INTEGER_KERNEL(uint##bits, land)                                                               \
    INTEGER_KERNEL(uint##bits, lor)                                                                \
    INTEGER_KERNEL(uint##bits, lxor)                                                               \
    INTEGER_KERNEL(uint##bits, band)                                                               \
    INTEGER_KERNEL(uint##bits, bor)                                                                \
    INTEGER_KERNEL(uint##bits, bxor)                                                               \
    INTEGER_KERNEL(uint##bits, max)                                                                \
    INTEGER_KERNEL(uint##bits, min)                                                                \
    INTEGER_KERNEL(int##bits, max)                                                                 \
    INTEGER_KERNEL(int##bits, min)

#define FLOAT_KERNELS(type, element_bytes, vector_bytes, widen, accumulator, finish)               \
    DEFINE_KERNEL(type##_sum, element_bytes, vector_bytes, widen, accumulator##_sum, finish)       \
    DEFINE_KERNEL(type##_prod, element_bytes, vector_bytes, widen, accumulator##_prod, finish)     \
    DEFINE_KERNEL(type##_max, element_bytes, vector_bytes, widen, accumulator##_max, finish)       \
    DEFINE_KERNEL(type##_min, element_bytes, vector_bytes, widen, accumulator##_min, finish)

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(float16, 2, VECTOR_BYTES / 2, float16_to_float32, float32, round_to_float16)
FLOAT_KERNELS(bfloat16, 2, VECTOR_BYTES / 2, bfloat16_to_float32, float32, round_to_bfloat16)
FLOAT_KERNELS(float32, 4, VECTOR_BYTES, unchanged, float32, float32_settle_nan)
FLOAT_KERNELS(float64, 8, VECTOR_BYTES, unchanged, float64, float64_settle_nan)
DEFINE_KERNEL(complex64_sum, 8, VECTOR_BYTES, unchanged, float32_sum, float32_settle_nan)
DEFINE_KERNEL(complex64_prod, 8, VECTOR_BYTES, unchanged, complex64_prod, float32_settle_nan)
DEFINE_KERNEL(complex128_sum, 16, VECTOR_BYTES, unchanged, float64_sum, float64_settle_nan)
DEFINE_KERNEL(complex128_prod, 16, VECTOR_BYTES, unchanged, complex128_prod, float64_settle_nan)

#define PAIR(name) {name##_cached, name##_streaming}
#define ARITHMETIC(type) [HCCL_SUM] = PAIR(type##_sum), [HCCL_PROD] = PAIR(type##_prod)
#define ORDER(type) [HCCL_MAX] = PAIR(type##_max), [HCCL_MIN] = PAIR(type##_min)
#define LOGICAL(type)                                                                              \
    [HCCL_LAND] = PAIR(type##_land), [HCCL_LOR] = PAIR(type##_lor), [HCCL_LXOR] = PAIR(type##_lxor)
#define BITWISE(type)                                                                              \
    [HCCL_BAND] = PAIR(type##_band), [HCCL_BOR] = PAIR(type##_bor), [HCCL_BXOR] = PAIR(type##_bxor)
#define SIGNLESS(type) ARITHMETIC(type), LOGICAL(type), BITWISE(type)

const kernel_table KERNEL_TABLE = {
    [HCCL_INT8] = {SIGNLESS(uint8), ORDER(int8)},
    [HCCL_INT16] = {SIGNLESS(uint16), ORDER(int16)},
    [HCCL_INT32] = {SIGNLESS(uint32), ORDER(int32)},
    [HCCL_INT64] = {SIGNLESS(uint64), ORDER(int64)},
    [HCCL_UINT8] = {SIGNLESS(uint8), ORDER(uint8)},
    [HCCL_UINT16] = {SIGNLESS(uint16), ORDER(uint16)},
    [HCCL_UINT32] = {SIGNLESS(uint32), ORDER(uint32)},
    [HCCL_UINT64] = {SIGNLESS(uint64), ORDER(uint64)},
    /* As in NumPy, every op on booleans is a logical one. */
    [HCCL_BOOL] = {LOGICAL(uint8), [HCCL_SUM] = PAIR(uint8_lor), [HCCL_PROD] = PAIR(uint8_land),
                   [HCCL_MAX] = PAIR(uint8_lor), [HCCL_MIN] = PAIR(uint8_land),
                   [HCCL_BOR] = PAIR(uint8_lor), [HCCL_BAND] = PAIR(uint8_land),
                   [HCCL_BXOR] = PAIR(uint8_lxor)},
    [HCCL_FLOAT16] = {ARITHMETIC(float16), ORDER(float16)},
    [HCCL_BFLOAT16] = {ARITHMETIC(bfloat16), ORDER(bfloat16)},
    [HCCL_FLOAT32] = {ARITHMETIC(float32), ORDER(float32)},
    [HCCL_FLOAT64] = {ARITHMETIC(float64), ORDER(float64)},
    [HCCL_COMPLEX64] = {ARITHMETIC(complex64)},
    [HCCL_COMPLEX128] = {ARITHMETIC(complex128)},
};
