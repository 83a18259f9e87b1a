/* A plan: a header, then its rounds, messages, folds and places, in one block. */
#pragma once

#include "plan/arguments.h"

#define HCCL_MAX_LANES 4
#define HCCL_ALIGNMENT 128

typedef enum { HCCL_INPUT, HCCL_OUTPUT, HCCL_SCRATCH, HCCL_BORROWED, HCCL_HEADER } hccl_space;
typedef enum { HCCL_P2P, HCCL_SHARED_MEMORY, HCCL_SINGLE_COPY } hccl_link;
typedef enum { HCCL_HOST, HCCL_AICPU, HCCL_MPI_ITSELF } hccl_engine;

typedef struct {
    int32_t space, block, part, slot;
} hccl_place;

typedef struct {
    int32_t peer, first_place, place_count;
    int32_t packing_slot; /* Where places that lie apart are gathered. */
    int32_t same_as;      /* The round's first send of these places. */
    int32_t p2p_only, may_borrow;
    int32_t ordinal;  /* Among the round's messages with this peer, in this direction. */
    int32_t previous; /* The index in the round of the one before it there, or -1. */
} hccl_message;

/* The result's place comes first, then those of the sources. */
typedef struct {
    int32_t first_place, source_count;
} hccl_fold;

/* Receives come before sends, and early copies before folds. */
typedef struct {
    int32_t first_message, receive_count, send_count, first_fold, early_count, fold_count;
} hccl_round;

typedef struct {
    int64_t slice_bytes;
    int64_t unsliced_past; /* Blocks are read in one go if peers get more than this. Or 0. */
    int32_t label; /* Names the decision in a trace. */
    int32_t races_links; /* Single copies replace shared memory where they are faster. */
    int32_t link, streaming, parts, lanes, slots;
    int32_t round_count, message_count, fold_count, widest_round, widest_fold;
} hccl_plan;

/* The size that a plan is made for: the whole vector, rounded up to a power of two. It is 0 where
   not all ranks know it. */
uint64_t hccl_size_class(hccl_collective collective, int ranks, uint64_t longest_block);

/* What a plan must know of the op. */
typedef enum {
    HCCL_KERNEL_OR_NO_OP,
    HCCL_COMMUTES,
    HCCL_DOES_NOT_COMMUTE,
    HCCL_ROUNDS_TO_HALF /* A kernel whose result is coarser than its running total. */
} hccl_op_kind;

hccl_op_kind hccl_kind_of_op(const hccl_arguments *arguments);
bool hccl_types_match(int one, int other);

/* ---- From here on for C only ---- */

static inline size_t aligned(size_t bytes) {
    return (bytes + HCCL_ALIGNMENT - 1) & ~(size_t)(HCCL_ALIGNMENT - 1);
}

static inline const hccl_round *rounds_of(const hccl_plan *plan) {
    return (const hccl_round *)(plan + 1);
}

static inline const hccl_message *messages_of(const hccl_plan *plan) {
    return (const hccl_message *)(rounds_of(plan) + plan->round_count);
}

static inline const hccl_fold *folds_of(const hccl_plan *plan) {
    return (const hccl_fold *)(messages_of(plan) + plan->message_count);
}

static inline const hccl_place *places_in(const hccl_plan *plan) {
    return (const hccl_place *)(folds_of(plan) + plan->fold_count);
}
