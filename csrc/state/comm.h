/* The state of a communicator. The engine lock guards it. */
#pragma once

#include <pthread.h>
#include <string.h>

#include "device/device.h"
#include "state/call.h"
#include "state/run.h"

typedef struct hccl_comm hccl_comm;

typedef struct {
    int rank;      /* In the fabric. */
    int local_rank; /* Its index among the fabric's ranks that share memory, or -1. */
    bool is_remote; /* On another host. */
} hccl_peer;

/* Communicators with the same ranks and options share these. They must outlive them. */
typedef struct {
    int rank, size;
    hccl_fabric *fabric;
    const hccl_peer *peers;
    int64_t buffer_size;
    hccl_engine blocking_engine, nonblocking_engine;
    bool checks_signatures;
    bool single_copy;    /* The kernel lets local peers read each other's memory. */
    bool copies_buffers; /* MPI gets copies, since it cannot be made to let go of a buffer. */
    bool tries_direct_calls; /* The option gpu_path. */
} hccl_comm_settings;

/* ---- From here on for C only ---- */

/* Of a round of a small call that runs without the slice loop. Once it is posted, its early copies
   are done too. Only the last round is ever done. */
typedef enum { SHORT_UNSENT, SHORT_SENT, SHORT_POSTED, SHORT_DONE } hccl_short_stage;

struct hccl_comm {
    hccl_comm_settings settings;
    hccl_comm *owner; /* Whose counts and registered memory it uses: mostly its own. */
    hccl_call *first_call, *last_call;
    hccl_call *running; /* The first call, if it is a collective that has started. */
    uint8_t orders;     /* Of the data that has reached this rank in that collective. */
    hccl_short_stage short_stage;
    int short_round;
    int short_steps_left; /* While it is above 0, that collective has no slices. */
    int64_t short_since_ns;
    struct direct_call *direct; /* If that collective is trying to stay on the GPUs. */
    bool has_proved_direct_path;
    _Atomic bool has_drained; /* It has failed, and MPI has let go of its calls' buffers. */
    hccl_call *blocking_batches; /* They run beside the queue. */
    hccl_comm *next_busy;
    /* A thread has let go of the lock in the middle of a step. Others must not advance or end the
       communicator's calls meanwhile. */
    bool is_claimed, in_user_op;
    pthread_t claimant;
    _Atomic int waiters;          /* Threads in hccl_wait for one of its calls. */
    int helpers;                  /* Those of them that are advancing another communicator. */
    _Atomic int background_calls; /* Those that the AICPU thread may have to advance. */
    transport_words transports;
    bool *batch_channels_busy; /* Made on first use, as is the next. */
    struct length_table **length_tables;
    struct length_table *edges; /* A neighbourhood collective's first row. It outlives Free. */
    hccl_workspace *retained; /* What MPI may still use after the communicator has failed. */
    struct pinned_memory *retained_pinned; /* Likewise. */
    hccl_status status;
    hccl_comm *previous, *next; /* Among all communicators. */
    uint64_t batch_progress, progress_at_last_check;
    uint64_t looks; /* How often the slice loop has tried to advance a collective. */
    int64_t all_asked_ns;
    hccl_journal journal; /* From its records on, a new communicator is not cleared. */
    hccl_run run;
};

/* Notes the first thing that goes wrong; the engine then fails the communicator. */
static inline void note_fault(hccl_comm *comm, hccl_fault fault) {
    if (!comm->status.fault) {
        comm->status.fault = fault;
    }
}

static inline void note_device_fault(hccl_comm *comm) {
    if (!comm->status.fault) {
        strcpy(comm->status.device_failure, device_failure);
        note_fault(comm, HCCL_DEVICE_ERROR);
    }
}

static inline void note_scratch(hccl_comm *comm, size_t bytes) {
    comm->owner->status.scratch_bytes = larger(comm->owner->status.scratch_bytes, bytes);
}

static inline void count_bytes_sent(const hccl_comm *comm, int peer, size_t bytes) {
    _Atomic uint64_t *by_rank = comm->settings.fabric->bytes_sent;
    if (by_rank) {
        by_rank[comm->settings.peers[peer].rank] += bytes;
    }
}

static inline bool is_busy(const hccl_comm *comm) {
    return comm->first_call || comm->blocking_batches;
}

/* Whether the engine is about to end its calls. */
static inline bool is_stopped(const hccl_comm *comm) {
    return comm->status.fault || comm->status.state == HCCL_FAILED;
}

static inline bool mpi_succeeded(hccl_comm *comm, int error) {
    if (error && !comm->status.fault) {
        comm->status.mpi_error = error;
        note_fault(comm, HCCL_MPI_ERROR);
    }
    return !error;
}
