/* What each instruction set's file gives to reduce.c. */
#pragma once

#include "kernels/reduce.h"

typedef struct {
    hccl_kernel cached, streaming;
} kernel_pair;

typedef kernel_pair kernel_table[HCCL_DTYPE_COUNT][HCCL_OP_COUNT];

/* The scalar ones serve every instruction set. */
extern const kernel_table hccl_portable_kernels, hccl_scalar_kernels;
#ifdef __x86_64__
extern const kernel_table hccl_avx2_kernels, hccl_avx512_kernels;
#endif
