/* Turns sums into averages, in one instruction set. See reduce_vector.h. */
#pragma once

#include "kernels/reduce.h"
#include "kernels/reduce_ops.h"

/* `width` is the bytes of memory that fill a vector's lanes. */
#define FLOAT_DIVIDER(type, element_bytes, width, widen, lanes, number, finish)                    \
    TARGET static void type##_divide(char *data, size_t bytes, int divisor) {                      \
        size_t at = 0;                                                                             \
        for (; bytes - at >= width; at += width) {                                                 \
            lanes sums = (lanes)widen(load(data + at, width));                                     \
            store(data + at, finish((vector)(sums / (number)divisor)), width);                     \
        }                                                                                          \
        for (; at < bytes; at += element_bytes) {                                                  \
            lanes sums = (lanes)widen(load(data + at, element_bytes));                             \
            store(data + at, finish((vector)(sums / (number)divisor)), element_bytes);             \
        }                                                                                          \
    }

#define INTEGER_DIVIDER(type)                                                                      \
    static void type##_divide(char *data, size_t bytes, int divisor) {                             \
        for (type##_t sum; bytes; data += sizeof sum, bytes -= sizeof sum) {                       \
            memcpy(&sum, data, sizeof sum);                                                        \
            sum /= divisor;                                                                        \
            memcpy(data, &sum, sizeof sum);                                                        \
        }                                                                                          \
    }

FLOAT_DIVIDER(float16, 2, VECTOR_BYTES / 2, float16_to_float32, float32_lanes, float,
              round_to_float16)
FLOAT_DIVIDER(bfloat16, 2, VECTOR_BYTES / 2, bfloat16_to_float32, float32_lanes, float,
              round_to_bfloat16)
FLOAT_DIVIDER(float32, 4, VECTOR_BYTES, unchanged, float32_lanes, float, float32_settle_nan)
FLOAT_DIVIDER(float64, 8, VECTOR_BYTES, unchanged, float64_lanes, double, float64_settle_nan)
INTEGER_DIVIDER(int8)
INTEGER_DIVIDER(int16)
INTEGER_DIVIDER(int32)
INTEGER_DIVIDER(int64)
INTEGER_DIVIDER(uint8)
INTEGER_DIVIDER(uint16)
INTEGER_DIVIDER(uint32)
INTEGER_DIVIDER(uint64)

const divider_table DIVIDER_TABLE = {
    [HCCL_INT8] = int8_divide,          [HCCL_INT16] = int16_divide,
    [HCCL_INT32] = int32_divide,        [HCCL_INT64] = int64_divide,
    [HCCL_UINT8] = uint8_divide,        [HCCL_UINT16] = uint16_divide,
    [HCCL_UINT32] = uint32_divide,      [HCCL_UINT64] = uint64_divide,
    [HCCL_FLOAT16] = float16_divide,    [HCCL_BFLOAT16] = bfloat16_divide,
    [HCCL_FLOAT32] = float32_divide,    [HCCL_FLOAT64] = float64_divide,
    [HCCL_COMPLEX64] = float32_divide,  [HCCL_COMPLEX128] = float64_divide,
};
