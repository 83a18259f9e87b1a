/* What decides which plan a call gets. */
#include "plan/plan.h"

uint64_t hccl_size_class(hccl_collective collective, int ranks, uint64_t longest_block) {
    bool single_block = collective <= HCCL_BCAST || collective >= HCCL_SCAN;
    uint64_t bytes = has_pair_counts(collective) ? 0 : longest_block * (single_block ? 1 : ranks);
    return bytes <= 1 ? bytes : UINT64_C(2) << (63 - __builtin_clzll(bytes - 1));
}

hccl_op_kind hccl_kind_of_op(const hccl_arguments *arguments) {
    hccl_signature signature = arguments->signature;
    if (!arguments->user_op) {
        bool is_half = signature.dtype == HCCL_FLOAT16 || signature.dtype == HCCL_BFLOAT16;
        return is_half && signature.op != HCCL_NO_OP && signature.count ? HCCL_ROUNDS_TO_HALF
                                                                        : HCCL_KERNEL_OR_NO_OP;
    }
    return signature.op == HCCL_USER_OP ? HCCL_COMMUTES : HCCL_DOES_NOT_COMMUTE;
}

uint64_t hccl_plan_key(hccl_collective collective, int root, bool in_place, hccl_op_kind op,
                       uint64_t size_class) {
    return (uint64_t)root << 15 | op << 13 | __builtin_ffsll(size_class) << 6 |
           collective << 1 | in_place;
}

bool hccl_own_blocks_fit(const hccl_plan *plan, const hccl_arguments *arguments) {
    for (int i = 0; i < plan->fold_count; i++) {
        const hccl_place *result = places_in(plan) + folds_of(plan)[i].first_place;
        if (block_length(&arguments->output, result[0].block) !=
            block_length(&arguments->input, result[1].block)) {
            return false;
        }
    }
    return true;
}
