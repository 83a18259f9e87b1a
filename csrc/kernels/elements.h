/* The types and ops that have kernels. */
#pragma once

typedef enum {
    HCCL_INT8,
    HCCL_INT16,
    HCCL_INT32,
    HCCL_INT64,
    HCCL_UINT8,
    HCCL_UINT16,
    HCCL_UINT32,
    HCCL_UINT64,
    HCCL_BOOL,
    HCCL_FLOAT16,
    HCCL_BFLOAT16,
    HCCL_FLOAT32,
    HCCL_FLOAT64,
    HCCL_COMPLEX64,
    HCCL_COMPLEX128,
    HCCL_LONGDOUBLE,
    HCCL_CLONGDOUBLE,
    HCCL_DTYPE_COUNT
} hccl_dtype;

typedef enum {
    HCCL_SUM,
    HCCL_PROD,
    HCCL_MAX,
    HCCL_MIN,
    HCCL_LAND,
    HCCL_LOR,
    HCCL_LXOR,
    HCCL_BAND,
    HCCL_BOR,
    HCCL_BXOR,
    /* Their elements are a value of the dtype and an int, with no padding. */
    HCCL_MINLOC,
    HCCL_MAXLOC,
    HCCL_OP_COUNT
} hccl_op;
