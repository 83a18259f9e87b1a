/* Sums doubles without rounding, as one long integer that counts units of 2^-1074. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A total is HCCL_SUM_WORDS of int64: the limbs, least significant first, then three counters.
   Limbs leave half of their word free, so up to 2^31 totals can be added word by word. */
enum {
    HCCL_SUM_LIMB_BITS = 32,
    HCCL_SUM_LIMBS = 68, /* 2,098 bits span all doubles; 64 more hold any number of them. */
    HCCL_SUM_POSITIVE_INFINITIES = HCCL_SUM_LIMBS,
    HCCL_SUM_NEGATIVE_INFINITIES,
    HCCL_SUM_NANS,
    HCCL_SUM_WORDS
};

/* Adds the values to `total`, which starts as zeros. */
void hccl_exact_sum_add(int64_t *total, const double *values, size_t count);
