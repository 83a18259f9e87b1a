/* What a communicator tells about itself: its state, its counts and its journal. */
#pragma once

#include "device/device.h"
#include "plan/signature.h"

#define HCCL_JOURNAL_LENGTH 2048
/* Counts per rank take much room, so they are kept for fewer calls than the journal holds. */
#define HCCL_LENGTH_TABLES 128
#define HCCL_DIRECT_FAILURE_BYTES 152

typedef enum { HCCL_READY, HCCL_SUSPENDED, HCCL_FAILED, HCCL_LEFT, HCCL_UNKNOWN } hccl_state;

/* Why C itself failed a communicator. */
typedef enum {
    HCCL_NO_FAULT,
    HCCL_OUT_OF_MEMORY,
    HCCL_MPI_ERROR,
    HCCL_PEER_UNREADABLE,
    HCCL_EVENT_FAILED,
    HCCL_NO_CONTEXT,
    HCCL_OP_FAILED,
    HCCL_DEVICE_ERROR,
    HCCL_ORDERS_DIFFER,
    HCCL_TRANSFER_MISMATCH
} hccl_fault;

/* What the two ends of a transfer in a batch tell each other. */
typedef struct {
    int64_t bytes;
    int32_t dtype, order;
} hccl_transfer_header;

typedef struct {
    hccl_collective collective;
    int peer, number;
    bool sending;
    hccl_transfer_header own, theirs;
} hccl_transfer_mismatch;

typedef struct {
    uint64_t calls[HCCL_COLLECTIVE_COUNT], bytes[HCCL_COLLECTIVE_COUNT];
    uint64_t nanoseconds[HCCL_COLLECTIVE_COUNT]; /* Only for a trace or a summary. */
    uint64_t fast_launches, aicpu_calls, scratch_bytes;
    uint64_t short_calls, short_calls_taken_over; /* Without the slice loop, or begun so. */
    uint64_t raced_by_ring, raced_by_kernel;      /* Sends whose link was chosen by its speed. */
    uint64_t unsliced_sends;                      /* Sends that were read in one go. */
    uint64_t direct_calls; /* Their data stayed on the GPUs. */
    char direct_failure[HCCL_DIRECT_FAILURE_BYTES]; /* Why no more are tried, or empty. */
    uint64_t submitted; /* As in the journal. */
    hccl_state state;
    hccl_fault fault;
    int mpi_error;
    char device_failure[HCCL_DEVICE_FAILURE_BYTES];
    hccl_transfer_mismatch mismatch;
    bool busy, has_nonblocking_call;
    bool receives_linger; /* A failure left MPI with a receive into the caller's memory. */
} hccl_status;

typedef struct {
    uint64_t hash; /* Of this call and all before it. */
    hccl_signature signature;
} hccl_record;

/* Calls are numbered from 1. Call n is `records[n % HCCL_JOURNAL_LENGTH]`. */
typedef struct {
    uint64_t key, submitted, started, finished, progress;
    int32_t state;
    hccl_record records[HCCL_JOURNAL_LENGTH];
} hccl_journal;
