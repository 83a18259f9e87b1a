/* Values of one sign and exponent add as plain integers, so each such pair gets a bin. Only a full
   bin, once in a thousand values or more, pays for shifting into the limbs. */
#include "kernels/exact_sum.h"

#include <string.h>

enum { FRACTION_BITS = 52, EXPONENT_MASK = 0x7ff, SIGN_FLAG = 0x800, BINS = 0x1000 };

static const uint64_t LEADING_ONE = UINT64_C(1) << FRACTION_BITS;
static const uint64_t BIN_FULL = UINT64_C(1) << 63;
static const uint64_t LIMB_MASK = (UINT64_C(1) << HCCL_SUM_LIMB_BITS) - 1;

static void add_bin(int64_t *total, size_t bin, uint64_t significands) {
    size_t exponent = bin & EXPONENT_MASK;
    size_t position = exponent ? exponent - 1 : 0; /* Subnormals share the lowest scale. */
    size_t shift = position % HCCL_SUM_LIMB_BITS;
    int64_t *limbs = total + position / HCCL_SUM_LIMB_BITS;
    int64_t sign = bin & SIGN_FLAG ? -1 : 1;
    uint64_t upper = significands >> (HCCL_SUM_LIMB_BITS - shift);
    limbs[0] += sign * (int64_t)(significands << shift & LIMB_MASK);
    limbs[1] += sign * (int64_t)(upper & LIMB_MASK);
    limbs[2] += sign * (int64_t)(upper >> HCCL_SUM_LIMB_BITS);
}

static size_t counter_of_nonfinite(size_t bin, uint64_t fraction) {
    if (fraction) {
        return HCCL_SUM_NANS;
    }
    return bin & SIGN_FLAG ? HCCL_SUM_NEGATIVE_INFINITIES : HCCL_SUM_POSITIVE_INFINITIES;
}

/* Brings every limb back within its bits. The last one keeps the sign. */
static void carry(int64_t *total) {
    for (size_t limb = 0; limb + 1 < HCCL_SUM_LIMBS; limb++) {
        total[limb + 1] += total[limb] >> HCCL_SUM_LIMB_BITS;
        total[limb] &= LIMB_MASK;
    }
}

static inline void add_value(int64_t *total, uint64_t *bins, const double *value) {
    uint64_t bits;
    memcpy(&bits, value, sizeof bits);
    size_t bin = bits >> FRACTION_BITS, exponent = bin & EXPONENT_MASK;
    uint64_t fraction = bits & (LEADING_ONE - 1);
    if (__builtin_expect(exponent == EXPONENT_MASK, 0)) {
        total[counter_of_nonfinite(bin, fraction)]++;
        return;
    }
    /* Arithmetic, because a branch would be mispredicted on data with scattered zeros. */
    uint64_t is_normal = (exponent + EXPONENT_MASK) / (EXPONENT_MASK + 1);
    bins[bin] += fraction | is_normal << FRACTION_BITS;
    if (__builtin_expect(bins[bin] >= BIN_FULL, 0)) {
        add_bin(total, bin, bins[bin]);
        bins[bin] = 0;
    }
}

void hccl_exact_sum_add(int64_t *total, const double *values, size_t count) {
    /* Neighbours tend to share an exponent. With a set of bins each, neither waits for the other's
       store. The padding keeps a bin and its twin from lying a multiple of 4 KiB apart. */
    uint64_t bins[2][BINS + 8] = {0};
    for (size_t i = 0; i + 1 < count; i += 2) {
        add_value(total, bins[0], values + i);
        add_value(total, bins[1], values + i + 1);
    }
    if (count % 2) {
        add_value(total, bins[0], values + count - 1);
    }
    for (size_t bin = 0; bin < BINS; bin++) {
        uint64_t both = bins[0][bin] + bins[1][bin];
        if (both) {
            add_bin(total, bin, both);
        }
    }
    carry(total);
}
