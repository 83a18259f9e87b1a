/* The kinds of call, and what all ranks of a call must agree on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "kernels/reduce.h"

/* A signature's dtype for MPI_PACKED, which meets any other. It follows the kernels' types. */
#define HCCL_PACKED 17

/* A signature's op, where it is none of the kernels'. */
#define HCCL_USER_OP 12
#define HCCL_ORDERED_USER_OP 13
#define HCCL_ANY_OP_ON_DEVICE 14
#define HCCL_AVERAGE 15
#define HCCL_NO_OP 255

typedef enum {
    HCCL_ALLREDUCE,
    HCCL_REDUCE,
    HCCL_BCAST,
    HCCL_SCATTER,
    HCCL_SCATTERV,
    HCCL_GATHER,
    HCCL_GATHERV,
    HCCL_ALLGATHER,
    HCCL_ALLGATHERV,
    HCCL_REDUCE_SCATTER_BLOCK,
    HCCL_REDUCE_SCATTER,
    HCCL_ALLTOALL,
    HCCL_ALLTOALLV,
    HCCL_SCAN,
    HCCL_EXSCAN,
    HCCL_BARRIER,
    HCCL_OPERATOR, /* A user's. Its signature has its number in place of a root. */
    HCCL_NEIGHBOR_ALLGATHER,
    HCCL_NEIGHBOR_ALLGATHERV,
    HCCL_NEIGHBOR_ALLTOALL,
    HCCL_NEIGHBOR_ALLTOALLV,
    /* Batches of transfers. They are counted like collectives, but involve only their ends. */
    HCCL_BATCH_SEND_RECV,
    HCCL_EXCHANGE,
    HCCL_COLLECTIVE_COUNT
} hccl_collective;

typedef struct {
    int64_t count;
    int32_t root;
    uint8_t collective, dtype, op;
    uint8_t output_dtype; /* Where only the two ends of a block know its type. */
} hccl_signature;

/* ---- From here on for C only ---- */

_Static_assert(HCCL_PACKED == HCCL_DTYPE_COUNT, "native/elements.py numbers the other types");

/* An array of several dimensions whose elements move in another order than that of a C-order one's
   memory. A message carries the orders of all data that went into it in spare bits of its dtype. */
enum { BY_VIEWS_INDICES = 0x20, BY_FORTRANS_MEMORY = 0x80, BOTH_ORDERS = 0xA0 };

/* Signs do not count, and a complex number is two real ones. */
static inline int kind_of_number(int dtype) {
    return dtype >= HCCL_UINT8 && dtype <= HCCL_UINT64 ? dtype - HCCL_UINT8 + HCCL_INT8
           : dtype == HCCL_COMPLEX64                   ? HCCL_FLOAT32
           : dtype == HCCL_COMPLEX128                  ? HCCL_FLOAT64
           : dtype == HCCL_CLONGDOUBLE                 ? HCCL_LONGDOUBLE
                                                       : dtype;
}

/* For data that only moves. Bytes meet any type. */
static inline bool types_match(int one, int other) {
    return one == other || one == HCCL_PACKED || other == HCCL_PACKED || one == HCCL_UINT8 ||
           other == HCCL_UINT8 || kind_of_number(one) == kind_of_number(other);
}

static inline bool finds_location(int op) { return op == HCCL_MINLOC || op == HCCL_MAXLOC; }

/* An average is a sum, which the slice loop then divides. */
static inline int kernel_op_of(int op) { return op == HCCL_AVERAGE ? HCCL_SUM : op; }

static inline bool is_user_op(int op) { return op == HCCL_USER_OP || op == HCCL_ORDERED_USER_OP; }

static inline bool is_neighborhood(int collective) {
    return collective >= HCCL_NEIGHBOR_ALLGATHER && collective <= HCCL_NEIGHBOR_ALLTOALLV;
}

static inline bool is_batch(int collective) { return collective >= HCCL_BATCH_SEND_RECV; }

static inline bool has_single_block(int collective) {
    return collective <= HCCL_BCAST || collective >= HCCL_SCAN;
}

/* Only the two ends of a block know its length. */
static inline bool has_pair_counts(int collective) {
    return collective == HCCL_SCATTERV || collective == HCCL_GATHERV ||
           collective == HCCL_ALLTOALLV || is_neighborhood(collective);
}

/* A receiver may offer more room than its block needs. */
static inline bool allows_spare_room(int collective) {
    return collective == HCCL_SCATTERV || collective == HCCL_GATHERV;
}

static inline bool has_shared_counts(int collective) {
    return collective == HCCL_ALLGATHERV || collective == HCCL_REDUCE_SCATTER;
}

static inline bool has_lengths(int collective) {
    return has_pair_counts(collective) || has_shared_counts(collective);
}
