/* The arithmetic of each type and op, on one vector. See reduce_vector.h. */
#pragma once

#include "kernels/reduce_vector.h"

#define DEFINE_OP(name, lanes, expression)                                                         \
    INLINE vector name(vector left, vector right) {                                                \
        lanes a = (lanes)left, b = (lanes)right;                                                   \
        return (vector)(expression);                                                               \
    }

/* Signed types use these too: the bits are the same, and unsigned lanes wrap. */
#define DEFINE_SIGNLESS_OPS(type)                                                                  \
    DEFINE_OP(type##_sum, type##_lanes, a + b)                                                     \
    DEFINE_OP(type##_prod, type##_lanes, a *b)                                                     \
    DEFINE_OP(type##_land, type##_lanes, (a != 0) & (b != 0) & 1)                                  \
    DEFINE_OP(type##_lor, type##_lanes, ((a | b) != 0) & 1)                                        \
    DEFINE_OP(type##_lxor, type##_lanes, ((a == 0) ^ (b == 0)) & 1)                                \
    DEFINE_OP(type##_band, type##_lanes, a &b)                                                     \
    DEFINE_OP(type##_bor, type##_lanes, a | b)                                                     \
    DEFINE_OP(type##_bxor, type##_lanes, a ^ b)

#define DEFINE_ORDER_OPS(type)                                                                     \
    DEFINE_OP(type##_max, type##_lanes, SELECT(a > b, a, b))                                       \
    DEFINE_OP(type##_min, type##_lanes, SELECT(a < b, a, b))

#define DEFINE_INTEGER_OPS(bits)                                                                   \
    DEFINE_SIGNLESS_OPS(uint##bits)                                                                \
    DEFINE_ORDER_OPS(uint##bits)                                                                   \
    DEFINE_ORDER_OPS(int##bits)

DEFINE_INTEGER_OPS(8)
DEFINE_INTEGER_OPS(16)
DEFINE_INTEGER_OPS(32)
DEFINE_INTEGER_OPS(64)

/* MAX and MIN mask the loser out and merge the bits. That gives a NaN if either is one and ranks
   -0 below +0, so the order of the sources cannot show.

   Which NaN an operation returns depends on the processor and on the order in which the compiler
   put the operands, so every NaN leaves as NumPy's. */
#define DEFINE_FLOAT_OPS(type, bits_lanes, nan_bits)                                               \
    DEFINE_OP(type##_sum, type##_lanes, a + b)                                                     \
    DEFINE_OP(type##_prod, type##_lanes, a *b)                                                     \
    DEFINE_OP(type##_max, type##_lanes, (left | ~(vector)(a >= b)) & (right | ~(vector)(b >= a)))  \
    DEFINE_OP(type##_min, type##_lanes, (left & ~(vector)(a > b)) | (right & ~(vector)(b > a)))    \
    INLINE vector type##_settle_nan(vector value) {                                                \
        type##_lanes number = (type##_lanes)value;                                                 \
        return SELECT(number == number, value, (bits_lanes){0} + nan_bits);                        \
    }

DEFINE_FLOAT_OPS(float32, uint32_lanes, 0x7fc00000)
DEFINE_FLOAT_OPS(float64, uint64_lanes, 0x7ff8000000000000)

/* Lanes alternate real and imaginary parts. The loops compile to a shuffle and a constant. */
#define DEFINE_COMPLEX_PRODUCT(type, lanes, bits_lanes)                                            \
    INLINE lanes type##_swap_parts(lanes value) {                                                  \
        lanes swapped = value;                                                                     \
        for (size_t i = 0; i < sizeof value / sizeof value[0]; i++)                                \
            swapped[i] = value[i ^ 1];                                                             \
        return swapped;                                                                            \
    }                                                                                              \
    INLINE vector type##_prod(vector left, vector right) {                                         \
        bits_lanes is_real = {0};                                                                  \
        for (size_t i = 0; i < sizeof is_real / sizeof is_real[0]; i += 2)                         \
            is_real[i] = -1;                                                                       \
        lanes straight = (lanes)left * (lanes)right;                                               \
        lanes crossed = (lanes)left * type##_swap_parts((lanes)right);                             \
        return SELECT(is_real, straight - type##_swap_parts(straight),                             \
                      crossed + type##_swap_parts(crossed));                                       \
    }

DEFINE_COMPLEX_PRODUCT(complex64, float32_lanes, int32_lanes)
DEFINE_COMPLEX_PRODUCT(complex128, float64_lanes, int64_lanes)

INLINE vector unchanged(vector value) { return value; }

INLINE vector round_to_float16(vector value) {
    return float32_to_float16(float32_settle_nan(value));
}

INLINE vector bfloat16_to_float32(vector narrow) {
    return (vector)((uint32_lanes)uint16_to_uint32(narrow) << 16);
}

/* To nearest, ties to even. The settled NaN has no low bits that could carry. */
INLINE vector round_to_bfloat16(vector value) {
    uint32_lanes bits = (uint32_lanes)float32_settle_nan(value);
    return uint32_to_uint16((vector)((bits + 0x7fff + (bits >> 16 & 1)) >> 16));
}
