/* The kernels that vectors do not help: long double, MINLOC and MAXLOC. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common.h"
#include "kernels/reduce.h"

/* `combine` is a statement that folds `right` into `left`. The result starts as a copy of the first
   source, so that a long double's padding is the same in every run. */
#define DEFINE_KERNEL(name, type, combine)                                                         \
    static void name(void *result, const void *const *sources, int count, size_t elements) {       \
        typedef struct __attribute__((packed, may_alias)) {                                        \
            type value;                                                                            \
        } unaligned;                                                                               \
        for (size_t at = 0; at < elements; at++) {                                                 \
            type left = ((const unaligned *)sources[0])[at].value;                                 \
            for (int i = 1; i < count; i++) {                                                      \
                type right = ((const unaligned *)sources[i])[at].value;                            \
                combine;                                                                           \
            }                                                                                      \
            memmove((unaligned *)result + at, (const unaligned *)sources[0] + at, sizeof left);    \
            ((unaligned *)result)[at].value = left;                                                \
        }                                                                                          \
    }

/* As for the other floating types: a NaN wins, and -0 ranks below +0. */
DEFINE_KERNEL(longdouble_sum, long double, left += right)
DEFINE_KERNEL(longdouble_prod, long double, left *= right)
DEFINE_KERNEL(longdouble_max, long double,
              left = right > left || isnan(right) || (right == left && signbit(left)) ? right
                                                                                      : left)
DEFINE_KERNEL(longdouble_min, long double,
              left = right < left || isnan(right) || (right == left && signbit(right)) ? right
                                                                                       : left)

DEFINE_KERNEL(clongdouble_sum, long double _Complex, left += right)
DEFINE_KERNEL(clongdouble_prod, long double _Complex, left *= right)

#define IS_NAN(value) ((value) != (value))

/* Elements go through each source in groups, so that one comparison need not wait for the last. */
enum { LOCATED_TOGETHER = 64 };

/* Among equal values the lowest index wins. A NaN beats every number, so that the order of the
   sources cannot show. No branch could guess the winner, so a mask picks its address. */
#define DEFINE_LOCATING_KERNEL(name, type, index_type, beats, beats_or_ties)                       \
    static void name(void *result, const void *const *sources, int count, size_t elements) {       \
        typedef struct __attribute__((packed, may_alias)) {                                        \
            type value;                                                                            \
            index_type index;                                                                      \
        } pair;                                                                                    \
        for (size_t start = 0; start < elements; start += LOCATED_TOGETHER) {                      \
            size_t group = smaller(LOCATED_TOGETHER, elements - start);                            \
            uintptr_t winners[LOCATED_TOGETHER];                                                   \
            for (size_t at = 0; at < group; at++) {                                                \
                winners[at] = (uintptr_t)((const pair *)sources[0] + start + at);                  \
            }                                                                                      \
            for (int i = 1; i < count; i++) {                                                      \
                const pair *next = (const pair *)sources[i] + start;                               \
                for (size_t at = 0; at < group; at++, next++) {                                    \
                    const pair *best = (const pair *)winners[at];                                  \
                    type held = best->value, offered = next->value;                                \
                    int is_lower = next->index < best->index;                                      \
                    int wins = (offered beats held) | ((offered beats_or_ties held) & is_lower);   \
                    if (__builtin_expect(IS_NAN(offered), 0)) {                                    \
                        wins = !IS_NAN(held) || is_lower;                                          \
                    }                                                                              \
                    winners[at] ^= (winners[at] ^ (uintptr_t)next) & -(uintptr_t)wins;             \
                }                                                                                  \
            }                                                                                      \
            for (size_t at = 0; at < group; at++) {                                                \
                char bytes[sizeof(pair)]; /* The result may be the winner itself. */               \
                memcpy(bytes, (const pair *)winners[at], sizeof bytes);                            \
                memcpy((pair *)result + start + at, bytes, sizeof bytes);                          \
            }                                                                                      \
        }                                                                                          \
    }

#define DEFINE_LOCATING_KERNELS(name, type, index_type)                                            \
    DEFINE_LOCATING_KERNEL(name##_minloc, type, index_type, <, <=)                                 \
    DEFINE_LOCATING_KERNEL(name##_maxloc, type, index_type, >, >=)

DEFINE_LOCATING_KERNELS(int16, int16_t, int)
DEFINE_LOCATING_KERNELS(int32, int32_t, int)
DEFINE_LOCATING_KERNELS(int64, int64_t, int)
DEFINE_LOCATING_KERNELS(float32, float, int)
DEFINE_LOCATING_KERNELS(float64, double, int)
DEFINE_LOCATING_KERNELS(longdouble, long double, int)
DEFINE_LOCATING_KERNELS(two_floats, float, float)
DEFINE_LOCATING_KERNELS(two_doubles, double, double)

#define KERNEL(name) {name, name}
#define LOCATING(name) [HCCL_MINLOC] = KERNEL(name##_minloc), [HCCL_MAXLOC] = KERNEL(name##_maxloc)

const kernel_table hccl_scalar_kernels = {
    [HCCL_INT16] = {LOCATING(int16)},
    [HCCL_INT32] = {LOCATING(int32)},
    [HCCL_INT64] = {LOCATING(int64)},
    [HCCL_FLOAT32] = {LOCATING(float32)},
    [HCCL_FLOAT64] = {LOCATING(float64)},
    [HCCL_COMPLEX64] = {LOCATING(two_floats)},
    [HCCL_COMPLEX128] = {LOCATING(two_doubles)},
    [HCCL_LONGDOUBLE] = {[HCCL_SUM] = KERNEL(longdouble_sum),
                         [HCCL_PROD] = KERNEL(longdouble_prod),
                         [HCCL_MAX] = KERNEL(longdouble_max),
                         [HCCL_MIN] = KERNEL(longdouble_min),
                         LOCATING(longdouble)},
    [HCCL_CLONGDOUBLE] = {[HCCL_SUM] = KERNEL(clongdouble_sum),
                          [HCCL_PROD] = KERNEL(clongdouble_prod)},
};

size_t hccl_pair_bytes(hccl_dtype value) {
    static const uint8_t PAIR_BYTES[HCCL_DTYPE_COUNT] = {
        [HCCL_INT16] = 2 + sizeof(int),   [HCCL_INT32] = 4 + sizeof(int),
        [HCCL_INT64] = 8 + sizeof(int),   [HCCL_FLOAT32] = 4 + sizeof(int),
        [HCCL_FLOAT64] = 8 + sizeof(int), [HCCL_LONGDOUBLE] = sizeof(long double) + sizeof(int),
        [HCCL_COMPLEX64] = 8,             [HCCL_COMPLEX128] = 16};
    return (unsigned)value < HCCL_DTYPE_COUNT ? PAIR_BYTES[value] : 0;
}
