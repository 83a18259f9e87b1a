/* What decides which plan a call gets. */
#include "plan/plan.h"

uint64_t hccl_size_class(hccl_collective collective, int ranks, uint64_t longest_block) {
    int blocks = has_single_block(collective) ? 1 : ranks;
    uint64_t bytes = has_pair_counts(collective) ? 0 : longest_block * blocks;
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

bool hccl_types_match(int one, int other) { return types_match(one, other); }
