/* The GPU's reduce kernels, which give the same bits as those in kernels/.

   ci/make_ptx.py compiles this file into fold_ptx.h, and the stand-in driver runs it on the CPU.
   So it is both C and CUDA C++. Neither compiler may fuse a product with a sum. */
#pragma once

#include "device/fold.h"

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#define INLINE static __device__ __forceinline__
#define VECTOR_ALIGNED __align__(16)
#define UNROLLED _Pragma("unroll")
#define NOT_UNROLLED _Pragma("unroll 1")
#else /* The includer defines blockIdx, blockDim, threadIdx and gridDim. */
#define KERNEL static void
#define INLINE static inline
#define VECTOR_ALIGNED __attribute__((aligned(16)))
#define UNROLLED
#define NOT_UNROLLED
#endif

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

#define UNCHANGED(value) (value)

/* ---- Integers ---- */

/* Sums and products are unsigned, so that they wrap. */
#define DEFINE_INTEGER_OPS(type)                                                                   \
    INLINE type combine_##type(int op, type a, type b) {                                           \
        switch (op) {                                                                              \
        case HCCL_SUM:                                                                             \
            return (uint64)a + (uint64)b;                                                          \
        case HCCL_PROD:                                                                            \
            return (uint64)a * (uint64)b;                                                          \
        case HCCL_MAX:                                                                             \
            return a > b ? a : b;                                                                  \
        case HCCL_MIN:                                                                             \
            return a < b ? a : b;                                                                  \
        case HCCL_LAND:                                                                            \
            return (a != 0) & (b != 0);                                                            \
        case HCCL_LOR:                                                                             \
            return (a | b) != 0;                                                                   \
        case HCCL_LXOR:                                                                            \
            return (a != 0) ^ (b != 0);                                                            \
        case HCCL_BAND:                                                                            \
            return a & b;                                                                          \
        case HCCL_BOR:                                                                             \
            return a | b;                                                                          \
        default:                                                                                   \
            return a ^ b;                                                                          \
        }                                                                                          \
    }

DEFINE_INTEGER_OPS(int8)
DEFINE_INTEGER_OPS(int16)
DEFINE_INTEGER_OPS(int32)
DEFINE_INTEGER_OPS(int64)
DEFINE_INTEGER_OPS(uint8)
DEFINE_INTEGER_OPS(uint16)
DEFINE_INTEGER_OPS(uint32)
DEFINE_INTEGER_OPS(uint64)

/* As in NumPy, every op on booleans is a logical one. */
INLINE int logical_op(int op) {
    if (op == HCCL_LXOR || op == HCCL_BXOR) {
        return HCCL_LXOR;
    }
    bool is_and = op == HCCL_LAND || op == HCCL_BAND || op == HCCL_PROD || op == HCCL_MIN;
    return is_and ? HCCL_LAND : HCCL_LOR;
}

/* ---- Floating point ---- */

/* MAX and MIN merge the bits of whatever has not lost. So a NaN wins, and -0 ranks below +0.
   Every NaN leaves as NumPy's. */
#define DEFINE_FLOAT_OPS(type, word, nan_bits)                                                     \
    typedef union {                                                                                \
        type number;                                                                               \
        word bits;                                                                                 \
    } type##_or_bits;                                                                              \
    INLINE word bits_of_##type(type number) {                                                      \
        type##_or_bits both = {number};                                                            \
        return both.bits;                                                                          \
    }                                                                                              \
    INLINE type type##_of_bits(word bits) {                                                        \
        type##_or_bits both;                                                                       \
        both.bits = bits;                                                                          \
        return both.number;                                                                        \
    }                                                                                              \
    INLINE type combine_##type(int op, type a, type b) {                                           \
        word left = bits_of_##type(a), right = bits_of_##type(b), ones = ~(word)0;                 \
        switch (op) {                                                                              \
        case HCCL_SUM:                                                                             \
            return a + b;                                                                          \
        case HCCL_PROD:                                                                            \
            return a * b;                                                                          \
        case HCCL_MAX:                                                                             \
            return type##_of_bits((a >= b ? left : ones) & (b >= a ? right : ones));               \
        default:                                                                                   \
            return type##_of_bits((a > b ? 0 : left) | (b > a ? 0 : right));                       \
        }                                                                                          \
    }                                                                                              \
    INLINE type settle_##type(type number) {                                                       \
        word bits = bits_of_##type(number), infinity = nan_bits & nan_bits << 1;                   \
        return type##_of_bits(bits << 1 > infinity << 1 ? nan_bits : bits);                        \
    }

DEFINE_FLOAT_OPS(float32, uint32, 0x7fc00000u)
DEFINE_FLOAT_OPS(float64, uint64, 0x7ff8000000000000ull)

INLINE float32 widen_bfloat16(uint16 half) { return float32_of_bits((uint32)half << 16); }

/* To nearest, ties to even. The settled NaN has no low bits that could carry. */
INLINE uint16 round_to_bfloat16(float32 number) {
    uint32 bits = bits_of_float32(settle_float32(number));
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* The product moves the exponent to float32's bias, for subnormal numbers too. */
INLINE float32 widen_float16(uint16 half) {
    uint32 sign = (half & 0x8000u) << 16, shifted = (half & 0x7fffu) << 13;
    uint32 finite = bits_of_float32(float32_of_bits(shifted) * 0x1p112f);
    return float32_of_bits(sign | ((half & 0x7c00) == 0x7c00 ? shifted | 0x7f800000 : finite));
}

INLINE uint16 round_to_float16(float32 number) {
    uint32 bits = bits_of_float32(settle_float32(number)), magnitude = bits & 0x7fffffff;
    /* From 0.5 on, float32 has the spacing of float16's subnormal numbers. */
    uint32 subnormal = bits_of_float32(float32_of_bits(magnitude) + 0.5f) - bits_of_float32(0.5f);
    uint32 normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32 rounded = magnitude > 0x7f800000                   ? 0x7e00
                     : magnitude >= bits_of_float32(0x1p16f)  ? 0x7c00
                     : magnitude >= bits_of_float32(0x1p-14f) ? normal
                                                              : subnormal;
    return (bits >> 16 & 0x8000) | rounded;
}

#define DEFINE_COMPLEX_OPS(type, part)                                                             \
    typedef struct {                                                                               \
        part real, imaginary;                                                                      \
    } type;                                                                                        \
    INLINE type combine_##type(int op, type a, type b) {                                           \
        type sum = {a.real + b.real, a.imaginary + b.imaginary};                                   \
        type product = {a.real * b.real - a.imaginary * b.imaginary,                               \
                        a.real * b.imaginary + a.imaginary * b.real};                              \
        return op == HCCL_SUM ? sum : product;                                                     \
    }                                                                                              \
    INLINE type settle_##type(type number) {                                                       \
        type settled = {settle_##part(number.real), settle_##part(number.imaginary)};              \
        return settled;                                                                            \
    }

DEFINE_COMPLEX_OPS(complex64, float32)
DEFINE_COMPLEX_OPS(complex128, float64)

/* ---- MINLOC and MAXLOC ---- */

/* Among equal values the lowest index wins. A NaN beats every number. */
#define DEFINE_LOCATING_OPS(type, value_type)                                                      \
    typedef struct {                                                                               \
        value_type value;                                                                          \
        int index;                                                                                 \
    } type;                                                                                        \
    INLINE bool is_nan_in_##type(type pair) {                                                      \
        float32 number = pair.value;                                                               \
        return number != number;                                                                   \
    }                                                                                              \
    INLINE type combine_##type(int op, type held, type offered) {                                  \
        bool is_lower = offered.index < held.index;                                                \
        bool beats = op == HCCL_MINLOC ? offered.value < held.value : offered.value > held.value;  \
        bool wins = is_nan_in_##type(offered)                                                      \
                        ? !is_nan_in_##type(held) || is_lower                                      \
                        : beats || (offered.value == held.value && is_lower);                      \
        return wins ? offered : held;                                                              \
    }

DEFINE_LOCATING_OPS(int32_pair, int32)
DEFINE_LOCATING_OPS(float32_pair, float32)

/* ---- The loop ---- */

/* A thread takes one vector at a time, and neighbouring threads take neighbouring vectors. */
#define DEFINE_LOOP(name, stored, total_type, widen, finish)                                       \
    INLINE void name##_loop(const fold_task *task, int op) {                                       \
        enum { LANES = FOLD_VECTOR_BYTES / sizeof(stored) };                                       \
        typedef struct VECTOR_ALIGNED {                                                            \
            stored lanes[LANES];                                                                   \
        } vector;                                                                                  \
        uint64 first = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;    \
        NOT_UNROLLED for (uint64 at = first; at < task->vector_count; at += threads) {             \
            total_type totals[LANES];                                                              \
            vector next = ((const vector *)task->sources[0])[at];                                  \
            UNROLLED for (int i = 0; i < LANES; i++) { totals[i] = widen(next.lanes[i]); }         \
            NOT_UNROLLED for (int source = 1; source < task->source_count; source++) {             \
                next = ((const vector *)task->sources[source])[at];                                \
                UNROLLED for (int i = 0; i < LANES; i++) {                                         \
                    totals[i] = combine_##total_type(op, totals[i], widen(next.lanes[i]));         \
                }                                                                                  \
            }                                                                                      \
            UNROLLED for (int i = 0; i < LANES; i++) { next.lanes[i] = finish(totals[i]); }        \
            ((vector *)task->result)[at] = next;                                                   \
        }                                                                                          \
    }

#define DEFINE_EXACT_LOOP(type) DEFINE_LOOP(type, type, type, UNCHANGED, UNCHANGED)
#define DEFINE_FLOAT_LOOP(type) DEFINE_LOOP(type, type, type, UNCHANGED, settle_##type)
#define DEFINE_HALF_LOOP(type) DEFINE_LOOP(type, uint16, float32, widen_##type, round_to_##type)

#define DEFINE_KERNEL(type, define_loop)                                                           \
    define_loop(type) KERNEL fold_##type(fold_task task) { type##_loop(&task, task.op); }

/* These values fill a vector when paired with an index. */
#define DEFINE_LOCATING_KERNEL(type, define_loop)                                                  \
    define_loop(type) DEFINE_EXACT_LOOP(type##_pair) KERNEL fold_##type(fold_task task) {          \
        task.op >= HCCL_MINLOC ? type##_pair_loop(&task, task.op) : type##_loop(&task, task.op);   \
    }

DEFINE_KERNEL(int8, DEFINE_EXACT_LOOP)
DEFINE_KERNEL(int16, DEFINE_EXACT_LOOP)
DEFINE_LOCATING_KERNEL(int32, DEFINE_EXACT_LOOP)
DEFINE_KERNEL(int64, DEFINE_EXACT_LOOP)
DEFINE_KERNEL(uint8, DEFINE_EXACT_LOOP)
DEFINE_KERNEL(uint16, DEFINE_EXACT_LOOP)
DEFINE_KERNEL(uint32, DEFINE_EXACT_LOOP)
DEFINE_KERNEL(uint64, DEFINE_EXACT_LOOP)
DEFINE_KERNEL(float16, DEFINE_HALF_LOOP)
DEFINE_KERNEL(bfloat16, DEFINE_HALF_LOOP)
DEFINE_LOCATING_KERNEL(float32, DEFINE_FLOAT_LOOP)
DEFINE_KERNEL(float64, DEFINE_FLOAT_LOOP)
DEFINE_KERNEL(complex64, DEFINE_FLOAT_LOOP)
DEFINE_KERNEL(complex128, DEFINE_FLOAT_LOOP)

KERNEL fold_bool(fold_task task) { uint8_loop(&task, logical_op(task.op)); }
