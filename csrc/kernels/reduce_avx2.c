/* Kernels for AVX2 with F16C. */
#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,f16c")))
#define HAS_MASKS false
#define KERNEL_TABLE hccl_avx2_kernels
#define DIVIDER_TABLE hccl_avx2_dividers
#include "kernels/reduce_vector.h"

INLINE vector load(const char *from, size_t bytes) {
    if (bytes == 32) {
        return _mm256_loadu_si256((const void *)from);
    }
    if (bytes == 16) {
        return _mm256_castsi128_si256(_mm_loadu_si128((const void *)from));
    }
    return load_word(from, bytes);
}

INLINE void store(char *to, vector value, size_t bytes) {
    if (bytes == 32) {
        _mm256_storeu_si256((void *)to, value);
    } else if (bytes == 16) {
        _mm_storeu_si128((void *)to, _mm256_castsi256_si128(value));
    } else {
        store_word(to, value, bytes);
    }
}

INLINE void stream(char *to, vector value, size_t bytes) {
    if (bytes == 32) {
        _mm256_stream_si256((void *)to, value);
    } else {
        _mm_stream_si128((void *)to, _mm256_castsi256_si128(value));
    }
}

INLINE vector uint16_to_uint32(vector narrow) {
    return _mm256_cvtepu16_epi32(_mm256_castsi256_si128(narrow));
}

INLINE vector uint32_to_uint16(vector wide) {
    return _mm256_permute4x64_epi64(_mm256_packus_epi32(wide, wide), _MM_SHUFFLE(2, 0, 2, 0));
}

INLINE vector float16_to_float32(vector narrow) {
    return (vector)_mm256_cvtph_ps(_mm256_castsi256_si128(narrow));
}

INLINE vector float32_to_float16(vector wide) {
    return _mm256_castsi128_si256(_mm256_cvtps_ph((__m256)wide, _MM_FROUND_TO_NEAREST_INT));
}

#include "kernels/reduce_kernels.h"

#endif
