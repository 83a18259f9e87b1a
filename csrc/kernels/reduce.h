/* Reduce kernels, chosen at run time for the processor. */
#pragma once

#include <stddef.h>

#include "kernels/elements.h"

typedef enum { HCCL_PORTABLE, HCCL_AVX2, HCCL_AVX512, HCCL_ISA_COUNT } hccl_isa;

/* Folds two or more sources from the left, in one pass. `result` may be exactly one of the
   sources. No pointer needs any alignment. Half types accumulate in float32 and round once.
   Every instruction set gives the same bits. */
typedef void (*hccl_kernel)(void *result, const void *const *sources, int source_count,
                            size_t elements);

/* Of an element of MINLOC and MAXLOC; 0 if they have no kernel for such values. The index is an
   int. A complex dtype stands for Fortran's pair of reals, in which it is a real too. */
size_t hccl_pair_bytes(hccl_dtype value);

/* The fastest kernel for this processor, or NULL where the dtype lacks the op. */
hccl_kernel hccl_find_kernel(hccl_dtype dtype, hccl_op op);

/* The same, writing `result` as hccl_stream_copy does. */
hccl_kernel hccl_find_streaming_kernel(hccl_dtype dtype, hccl_op op);

/* The kernel of one instruction set; NULL also where the processor lacks that set. */
hccl_kernel hccl_find_isa_kernel(hccl_isa isa, hccl_dtype dtype, hccl_op op, int streaming);

/* Divides in place. Integers are rounded toward zero. */
typedef void (*hccl_divider)(char *data, size_t bytes, int divisor);

/* NULL where the dtype has no average, or the processor lacks that instruction set. */
hccl_divider hccl_find_divider(hccl_dtype dtype);
hccl_divider hccl_find_isa_divider(hccl_isa isa, hccl_dtype dtype);

/* The instruction set in use: "avx512", "avx2" or "portable". */
const char *hccl_isa_name(void);

/* Copies with stores that bypass the cache, where the processor has them. Call hccl_stream_fence
   before telling another thread or process that the bytes are there. */
void hccl_stream_copy(void *destination, const void *source, size_t bytes);

/* Orders earlier streaming stores before later stores. */
void hccl_stream_fence(void);

/* ---- From here on for C only: what each instruction set's file gives to reduce.c ---- */

typedef struct {
    hccl_kernel cached, streaming;
} kernel_pair;

typedef kernel_pair kernel_table[HCCL_DTYPE_COUNT][HCCL_OP_COUNT];
typedef hccl_divider divider_table[HCCL_DTYPE_COUNT];

/* The scalar ones serve every instruction set. */
extern const kernel_table hccl_portable_kernels, hccl_scalar_kernels;
extern const divider_table hccl_portable_dividers;
#ifdef __x86_64__
extern const kernel_table hccl_avx2_kernels, hccl_avx512_kernels;
extern const divider_table hccl_avx2_dividers, hccl_avx512_dividers;
#endif
