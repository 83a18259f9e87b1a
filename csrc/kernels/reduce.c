/* Chooses among the instruction sets' kernels. */
#include "kernels/reduce.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* NULL for the sets that this processor lacks. */
static const kernel_table *tables[HCCL_ISA_COUNT] = {[HCCL_PORTABLE] = &hccl_portable_kernels};
static const divider_table *dividers[HCCL_ISA_COUNT] = {[HCCL_PORTABLE] = &hccl_portable_dividers};
static hccl_isa fastest = HCCL_PORTABLE;

#ifdef __x86_64__
/* Older compilers' __builtin_cpu_supports does not know this one. */
static int has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

__attribute__((constructor)) static void detect_instruction_sets(void) {
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && has_f16c()) {
        fastest = HCCL_AVX2;
        tables[HCCL_AVX2] = &hccl_avx2_kernels;
        dividers[HCCL_AVX2] = &hccl_avx2_dividers;
    }
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq")) {
        fastest = HCCL_AVX512;
        tables[HCCL_AVX512] = &hccl_avx512_kernels;
        dividers[HCCL_AVX512] = &hccl_avx512_dividers;
    }
}
#endif

hccl_kernel hccl_find_isa_kernel(hccl_isa isa, hccl_dtype dtype, hccl_op op, int streaming) {
    if ((unsigned)isa >= HCCL_ISA_COUNT || (unsigned)dtype >= HCCL_DTYPE_COUNT ||
        (unsigned)op >= HCCL_OP_COUNT || !tables[isa]) {
        return NULL;
    }
    kernel_pair pair = (*tables[isa])[dtype][op];
    if (!pair.cached) {
        pair = hccl_scalar_kernels[dtype][op];
    }
    return streaming ? pair.streaming : pair.cached;
}

hccl_kernel hccl_find_kernel(hccl_dtype dtype, hccl_op op) {
    return hccl_find_isa_kernel(fastest, dtype, op, 0);
}

hccl_kernel hccl_find_streaming_kernel(hccl_dtype dtype, hccl_op op) {
    return hccl_find_isa_kernel(fastest, dtype, op, 1);
}

hccl_divider hccl_find_isa_divider(hccl_isa isa, hccl_dtype dtype) {
    return dividers[isa] && (unsigned)dtype < HCCL_DTYPE_COUNT ? (*dividers[isa])[dtype] : NULL;
}

hccl_divider hccl_find_divider(hccl_dtype dtype) { return hccl_find_isa_divider(fastest, dtype); }

const char *hccl_isa_name(void) {
    static const char *const names[] = {
        [HCCL_PORTABLE] = "portable", [HCCL_AVX2] = "avx2", [HCCL_AVX512] = "avx512"};
    return names[fastest];
}
