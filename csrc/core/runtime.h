/* The state of communicators and calls. All of it is guarded by the engine lock. */
#pragma once

#include <stdatomic.h>
#include <time.h>

#include "api.h"
#include "mpi_calls.h"
#include "reduce.h"

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

typedef struct {
    char *address;
    size_t bytes;
} hccl_span;

typedef enum {
    TRANSFER_DONE,
    TRANSFER_IN_MPI,
    TRANSFER_UNANNOUNCED, /* Shared memory: its notice is yet to be written or read. */
    TRANSFER_ON_LOAN      /* Shared memory: the receiver reads the sender's memory. */
} hccl_transfer_state;

/* One message of the current round. */
typedef struct {
    const hccl_message *message;
    hccl_transfer_state state;
    bool contiguous;
    hccl_span data; /* The address counts only if contiguous. */
    hccl_handle request;
    char *copy; /* What MPI has in place of the caller's memory, or NULL. */
    uint32_t ticket, carrier;
    int region;
    /* Kept by the first of the sends that have the same data. */
    enum { STAGING_NONE, STAGING_PLANNED, STAGING_DONE } staging;
    size_t staging_offset;
} hccl_transfer;

typedef enum { LANE_POSTING, LANE_RECEIVING, LANE_SENDING, LANE_DONE, LANE_SPOILED } hccl_phase;

/* Lane n runs slices n, n + lanes, ... with scratch, tags and queues of its own. */
typedef struct {
    hccl_comm *comm;
    int number;
    hccl_phase phase;
    int64_t offset;        /* Of the slice within each block. */
    int64_t window, piece; /* Of the longest block in this slice. */
    const hccl_round *round;
    char *scratch;
    char *aside; /* What an in-place Reduce_scatter puts back, or NULL. */
    char **lent; /* By slot: where a lent chunk really is. */
    hccl_transfer *transfers;
    size_t staging_bytes; /* Room that this round still needs in the shared ring. */
    uint64_t staging_position;
} hccl_lane;

typedef enum { CALL_IDLE, CALL_QUEUED, CALL_DONE, CALL_FAILED } hccl_outcome;

typedef struct hccl_call {
    hccl_comm *comm;
    const hccl_plan *plan; /* NULL in a call that only waits for `event`. */
    hccl_arguments arguments;
    const struct hccl_call *event;
    hccl_engine engine;
    bool fast, nonblocking;
    bool began;           /* False in a call that the communicator refused. */
    mpi_promise *promise; /* Kept when the call ends. */
    struct hccl_call *next;
    _Atomic hccl_outcome outcome;
} hccl_call;

/* The call at the head of a communicator's queue, once it has started. */
typedef struct {
    const hccl_call *call;
    const hccl_plan *plan;
    const hccl_arguments *arguments;
    const hccl_round *rounds;
    const hccl_message *messages;
    const hccl_fold *folds;
    const hccl_place *places;
    hccl_kernel kernel, output_kernel;
    const void **sources;
    size_t slot_bytes;
    int64_t bytes_in_front; /* Of an in-place Reduce_scatter's result. */
    int element_shift;
    int lane_count, lanes_left;
    hccl_lane lanes[HCCL_MAX_LANES];
    int64_t start_ns, busy_ns;
} hccl_run;

typedef struct {
    hccl_handle request;
    char *copy;
    bool writes_to_caller;
} hccl_orphan;

typedef struct {
    hccl_orphan *each;
    int count;
} hccl_orphans;

/* What MPI has had for one peer since a send to it was last synchronous. */
typedef struct {
    uint64_t first_call_over; /* 0 if MPI has never had anything for it. */
    size_t bytes;
} hccl_lead;

/* Counts per rank take much room, so they are kept for fewer calls than the journal holds. */
enum { LENGTH_TABLES = 128 };

struct hccl_comm {
    hccl_comm_settings settings;
    hccl_peer *peers;
    hccl_lead *leads; /* By peer. */
    struct hccl_shm *shm;
    hccl_call *first_call, *last_call;
    hccl_comm *next_busy;
    hccl_run run;
    hccl_span workspace;
    hccl_orphans orphans; /* Transfers that MPI still had when the communicator failed. */
    hccl_status status;
    hccl_comm *previous, *next; /* Among all communicators. */
    uint64_t progress_at_last_watch;
    int64_t roll_called_ns;
    int64_t *length_tables[LENGTH_TABLES];
    hccl_journal journal;
};

static inline int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline void nap(int64_t nanoseconds) {
    nanosleep(&(struct timespec){nanoseconds / SECOND, nanoseconds % SECOND}, NULL);
}

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static inline size_t aligned(size_t bytes) {
    return (bytes + HCCL_ALIGNMENT - 1) & ~(size_t)(HCCL_ALIGNMENT - 1);
}

/* Notes the first thing that goes wrong; the engine then fails the communicator. */
static inline void note_fault(hccl_comm *comm, hccl_fault fault) {
    if (!comm->status.fault) {
        comm->status.fault = fault;
    }
}

static inline bool mpi_succeeded(hccl_comm *comm, int error) {
    if (error && !comm->status.fault) {
        comm->status.mpi_error = error;
        note_fault(comm, HCCL_MPI_ERROR);
    }
    return !error;
}

/* Only the two ends of a block know its length. */
static inline bool has_pair_counts(int collective) {
    return collective == HCCL_SCATTERV || collective == HCCL_GATHERV ||
           collective == HCCL_ALLTOALLV;
}

static inline bool has_shared_counts(int collective) {
    return collective == HCCL_ALLGATHERV || collective == HCCL_REDUCE_SCATTER;
}

static inline bool has_lengths(int collective) {
    return has_pair_counts(collective) || has_shared_counts(collective);
}

static inline int64_t block_length(const hccl_blocks *blocks, int block) {
    return blocks->lengths ? blocks->lengths[block] : blocks->length;
}

static inline char *block_address(const hccl_blocks *blocks, int block) {
    int64_t offset = blocks->offsets ? blocks->offsets[block] : block * blocks->stride;
    return (char *)((uintptr_t)blocks->base + offset); /* An absent buffer has no base. */
}
