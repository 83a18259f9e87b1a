/* What the host tells a GPU's reduce kernel. NVRTC reads this file too, and has no C library. */
#pragma once

#include "kernels/elements.h"

enum { MOST_FOLD_SOURCES = 16, FOLD_VECTOR_BYTES = 16 };

/* Folds two or more sources from the left. `result` may be one of them. Addresses are multiples of
   FOLD_VECTOR_BYTES. */
typedef struct {
    unsigned long long result, sources[MOST_FOLD_SOURCES], vector_count;
    int source_count, op;
} fold_task;

/* X(dtype, name of its kernel). GPUs have no long double. */
#define FOLD_KERNELS(X)               \
    X(HCCL_INT8, fold_int8)           \
    X(HCCL_INT16, fold_int16)         \
    X(HCCL_INT32, fold_int32)         \
    X(HCCL_INT64, fold_int64)         \
    X(HCCL_UINT8, fold_uint8)         \
    X(HCCL_UINT16, fold_uint16)       \
    X(HCCL_UINT32, fold_uint32)       \
    X(HCCL_UINT64, fold_uint64)       \
    X(HCCL_BOOL, fold_bool)           \
    X(HCCL_FLOAT16, fold_float16)     \
    X(HCCL_BFLOAT16, fold_bfloat16)   \
    X(HCCL_FLOAT32, fold_float32)     \
    X(HCCL_FLOAT64, fold_float64)     \
    X(HCCL_COMPLEX64, fold_complex64) \
    X(HCCL_COMPLEX128, fold_complex128)
