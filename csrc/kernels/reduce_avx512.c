/* Kernels for AVX-512 (F, BW and DQ, as on every such processor but Xeon Phi). */
#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 64
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq")))
#define HAS_MASKS true
#define KERNEL_TABLE hccl_avx512_kernels
#define DIVIDER_TABLE hccl_avx512_dividers
#include "kernels/reduce_vector.h"

INLINE __mmask64 first_bytes(size_t bytes) { return ((__mmask64)1 << bytes) - 1; }

INLINE vector load(const char *from, size_t bytes) {
    if (bytes == 64) {
        return _mm512_loadu_si512(from);
    }
    if (bytes == 32) {
        return _mm512_castsi256_si512(_mm256_loadu_si256((const void *)from));
    }
    return _mm512_maskz_loadu_epi8(first_bytes(bytes), from);
}

INLINE void store(char *to, vector value, size_t bytes) {
    if (bytes == 64) {
        _mm512_storeu_si512(to, value);
    } else if (bytes == 32) {
        _mm256_storeu_si256((void *)to, _mm512_castsi512_si256(value));
    } else {
        _mm512_mask_storeu_epi8(to, first_bytes(bytes), value);
    }
}

INLINE void stream(char *to, vector value, size_t bytes) {
    if (bytes == 64) {
        _mm512_stream_si512((void *)to, value);
    } else {
        _mm256_stream_si256((void *)to, _mm512_castsi512_si256(value));
    }
}

INLINE vector uint16_to_uint32(vector narrow) {
    return _mm512_cvtepu16_epi32(_mm512_castsi512_si256(narrow));
}

INLINE vector uint32_to_uint16(vector wide) {
    return _mm512_castsi256_si512(_mm512_cvtepi32_epi16(wide));
}

INLINE vector float16_to_float32(vector narrow) {
    return (vector)_mm512_cvtph_ps(_mm512_castsi512_si256(narrow));
}

INLINE vector float32_to_float16(vector wide) {
    return _mm512_castsi256_si512(_mm512_cvtps_ph((__m512)wide, _MM_FROUND_TO_NEAREST_INT));
}

#include "kernels/reduce_kernels.h"

#endif
