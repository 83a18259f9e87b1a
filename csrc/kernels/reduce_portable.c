/* Kernels for any processor, in the compiler's generic vectors: NEON on Arm, SSE2 on x86. */
#define VECTOR_BYTES 16
#define TARGET
#define HAS_MASKS false
#define KERNEL_TABLE hccl_portable_kernels
#define DIVIDER_TABLE hccl_portable_dividers
#include "kernels/reduce_vector.h"

INLINE vector load(const char *from, size_t bytes) {
    if (bytes < VECTOR_BYTES) {
        return load_word(from, bytes);
    }
    vector value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(char *to, vector value, size_t bytes) {
    if (bytes < VECTOR_BYTES) {
        store_word(to, value, bytes);
    } else {
        memcpy(to, &value, sizeof value);
    }
}

INLINE void stream(char *to, vector value, size_t bytes) { store(to, value, bytes); }

#ifdef __aarch64__
#include <arm_neon.h>

INLINE vector uint16_to_uint32(vector narrow) {
    return (vector)vmovl_u16(vget_low_u16((uint16x8_t)narrow));
}

INLINE vector uint32_to_uint16(vector wide) {
    return (vector){(long long)vmovn_u32((uint32x4_t)wide)};
}

INLINE vector float16_to_float32(vector narrow) {
    return (vector)vcvt_f32_f16(vget_low_f16((float16x8_t)narrow));
}

INLINE vector float32_to_float16(vector wide) {
    return (vector){(long long)vcvt_f16_f32((float32x4_t)wide)};
}

#else

typedef uint16_t half_lanes __attribute__((vector_size(VECTOR_BYTES / 2)));

/* GCC 8 lacks __builtin_convertvector. */
#define CONVERTED(lanes, type) ((type){(lanes)[0], (lanes)[1], (lanes)[2], (lanes)[3]})

INLINE vector uint16_to_uint32(vector narrow) {
    return (vector)CONVERTED((half_lanes)narrow[0], uint32_lanes);
}

INLINE vector uint32_to_uint16(vector wide) {
    return (vector){(long long)CONVERTED((uint32_lanes)wide, half_lanes)};
}

enum {
    DROPPED_BITS = 23 - 10,
    BIAS_GAP = (127 - 15) << 23,
    FLOAT16_INFINITY = 0x7c00,
    FLOAT16_NAN = 0x7e00,
    FLOAT16_SMALLEST_NORMAL = 0x0400,
};

INLINE vector float16_to_float32(vector narrow) {
    uint32_lanes bits = (uint32_lanes)uint16_to_uint32(narrow);
    int32_lanes magnitude = (int32_lanes)(bits & 0x7fff);
    int32_lanes normal = (magnitude << DROPPED_BITS) + BIAS_GAP;
    normal += (magnitude >= (int)FLOAT16_INFINITY) & (int)BIAS_GAP;
    float32_lanes subnormal = CONVERTED(magnitude, float32_lanes) * 0x1p-24f;
    vector sign = (vector)((bits & 0x8000) << 16);
    return sign | SELECT(magnitude < (int)FLOAT16_SMALLEST_NORMAL, subnormal, normal);
}

/* To nearest, ties to even. */
INLINE vector float32_to_float16(vector wide) {
    uint32_lanes bits = (uint32_lanes)wide & 0x7fffffff;
    float32_lanes magnitude = (float32_lanes)bits;
    uint32_lanes normal = (bits - BIAS_GAP + 0xfff + (bits >> DROPPED_BITS & 1)) >> DROPPED_BITS;
    /* The last bit of 0.5 is worth 2^-24, as is that of a subnormal float16. */
    uint32_lanes subnormal = (uint32_lanes)(magnitude + 0.5f) & 0x7ff;
    vector rounded = SELECT(magnitude < 0x1p-14f, subnormal, normal);
    rounded = SELECT(magnitude < 0x1p16f, rounded, (uint32_lanes){0} + FLOAT16_INFINITY);
    rounded = SELECT(magnitude == magnitude, rounded, (uint32_lanes){0} + FLOAT16_NAN);
    return uint32_to_uint16(rounded | (vector)((uint32_lanes)wide >> 16 & 0x8000));
}

#endif

#include "kernels/reduce_kernels.h"
