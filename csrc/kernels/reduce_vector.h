/* Vector types of VECTOR_BYTES, and what an instruction set must provide for them.

   An instruction set's file defines VECTOR_BYTES, TARGET (its function attribute), HAS_MASKS,
   KERNEL_TABLE and DIVIDER_TABLE, includes this header, defines the functions declared below, and
   then includes reduce_kernels.h. */
#pragma once

#include <stdint.h>
#include <string.h>

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))
typedef VECTOR_OF(int8_t) int8_lanes;
typedef VECTOR_OF(int16_t) int16_lanes;
typedef VECTOR_OF(int32_t) int32_lanes;
typedef VECTOR_OF(int64_t) int64_lanes;
typedef VECTOR_OF(uint8_t) uint8_lanes;
typedef VECTOR_OF(uint16_t) uint16_lanes;
typedef VECTOR_OF(uint32_t) uint32_lanes;
typedef VECTOR_OF(uint64_t) uint64_lanes;
typedef VECTOR_OF(float) float32_lanes;
typedef VECTOR_OF(double) float64_lanes;

/* Bits of any lane type. Casts between vector types keep the bits. */
typedef VECTOR_OF(long long) vector;

#define INLINE static inline TARGET

/* Move the first `bytes` of a vector: all, half, one element or, with HAS_MASKS, any number.
   What a load leaves in the other lanes is never stored. */
INLINE vector load(const char *from, size_t bytes);
INLINE void store(char *to, vector value, size_t bytes);

/* Stores all or half of a vector past the cache, at a multiple of `bytes`. */
INLINE void stream(char *to, vector value, size_t bytes);

/* Between 16-bit lanes in the first half of a vector and 32-bit lanes in all of it. */
INLINE vector uint16_to_uint32(vector narrow);
INLINE vector uint32_to_uint16(vector wide);
INLINE vector float16_to_float32(vector narrow);
INLINE vector float32_to_float16(vector wide);

/* Takes `chosen` where a comparison's `mask` is set and `other` elsewhere. */
#define SELECT(mask, chosen, other)                                                                \
    (((vector)(mask) & (vector)(chosen)) | (~(vector)(mask) & (vector)(other)))

/* Up to eight bytes go through a general register: a narrow store to the stack followed by a wide
   load would stall. */
INLINE vector load_word(const char *from, size_t bytes) {
    long long word = 0;
    memcpy(&word, from, bytes);
    return (vector){word};
}

INLINE void store_word(char *to, vector value, size_t bytes) {
    long long word = value[0];
    memcpy(to, &word, bytes);
}
