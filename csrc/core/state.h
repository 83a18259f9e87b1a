/* The state of communicators and calls. All of it is guarded by the engine lock. */
#pragma once

#include <pthread.h>

#include "hccl.h"
#include "mpi_calls.h"

typedef enum {
    TRANSFER_DONE,
    TRANSFER_PENDING,   /* Its transport could not start it yet. */
    TRANSFER_IN_FLIGHT, /* It has started, and the transport's `test` finds its end. */
    TRANSFER_BORROWED   /* It has arrived, and the folds read it in the sender's memory. */
} hccl_transfer_state;

/* One message of the current round. */
typedef struct hccl_transfer {
    const hccl_message *message;
    const struct hccl_transport *transport; /* NULL if this slice leaves the message out. */
    const struct hccl_transfer *previous;   /* With this peer and direction. It starts first. */
    hccl_transfer_state state;
    bool sending, contiguous;
    bool has_packing_room; /* `copy` counts against buffer_size. */
    char *address;         /* It counts only if contiguous. */
    size_t bytes;
    bool has_request; /* MPI is moving its data, as a message of its own. */
    hccl_handle request;
    char *copy; /* What MPI has in place of the caller's memory, or NULL. */
    uint32_t call_hash, ticket, protocol;
    uint8_t dtype;
    int region;
    /* Point-to-point: the message that carries `call_hash` and `dtype`, until it has been tested.
     */
    struct p2p_header *header;
    hccl_handle header_request;
    /* Kept by the first of the sends that have the same data. */
    enum { STAGING_NONE, STAGING_PLANNED, STAGING_DONE } staging;
    uint32_t staging_offset;
} hccl_transfer;

typedef enum { LANE_POSTING, LANE_RECEIVING, LANE_SENDING, LANE_DONE, LANE_CORRUPTED } hccl_phase;

typedef struct hccl_run hccl_run;

/* Lane n runs slices n, n + lanes, ... with scratch, tags and queues of its own. */
typedef struct {
    hccl_comm *comm;
    hccl_run *run;
    int number;
    hccl_phase phase;
    int64_t offset;        /* Of the slice within each block. */
    int64_t window, piece; /* Of the longest block in this slice. */
    const hccl_round *round;
    char *scratch;
    char *aside; /* What an in-place Reduce_scatter puts back, or NULL. */
    char **borrowed; /* By slot: where a borrowed chunk really is. */
    hccl_transfer *transfers;
    /* Shared memory: the room that this round still needs in a ring, and then where it is. */
    size_t staging_bytes;
    int unstaged_sends;
    struct shm_ring *ring;
    uint64_t staging_position;
    /* Point-to-point: the packing rooms in use, by whether they are for sends. */
    int packing_rooms[2];
    int64_t short_of_room_since;
} hccl_lane;

/* Memory that a run leases from the process (workspace.c). */
typedef struct hccl_workspace {
    struct hccl_workspace *next;
    size_t bytes;
    _Alignas(HCCL_ALIGNMENT) char room[];
} hccl_workspace;

/* A plan under way: a collective, or one transfer of a batch. */
struct hccl_run {
    hccl_comm *comm;
    const hccl_plan *plan;
    const hccl_arguments *arguments;
    const hccl_round *rounds;
    const hccl_message *messages;
    const hccl_fold *folds;
    const hccl_place *places;
    hccl_blocks input; /* That of the arguments, or a copy of its data. */
    hccl_traffic traffic;
    bool was_posted; /* The sends and early copies of the round that comes next are done. */
    hccl_transfer_header *headers; /* Of a transfer: its own and its peer's. Else NULL. */
    hccl_kernel kernel, output_kernel;
    const void **sources;
    hccl_workspace *workspace, *input_copy;
    int64_t slice_bytes, grain; /* Chunks are cut at multiples of the grain. */
    size_t slot_bytes, scratch_bytes;
    int64_t bytes_in_front; /* Of an in-place Reduce_scatter's result. */
    bool outgrows_cache;    /* Its output may be written past the cache. */
    int lane_count, lanes_left;
    hccl_lane lanes[HCCL_MAX_LANES];
};

typedef struct {
    hccl_handle request;
    char *copy;
    bool writes_to_caller;
} hccl_orphan;

typedef struct {
    hccl_orphan *each;
    int count;
} hccl_orphans;

struct hccl_comm {
    hccl_comm_settings settings;
    uint64_t first_key; /* Resuming changes the journal's key, but not this. */
    hccl_comm *owner;   /* Whose counts and registered memory it uses: mostly its own. */
    hccl_call *first_call, *last_call;
    hccl_call *running; /* The first call, if it is a collective that has started. */
    hccl_call *blocking_batches; /* They run beside the queue. */
    hccl_comm *next_busy;
    /* A thread has let go of the lock in the middle of a step. Others must not advance or end the
       communicator's calls meanwhile. */
    bool is_claimed, in_user_op;
    pthread_t claimant;
    _Atomic int waiters;          /* Threads in hccl_wait for one of its calls. */
    int helpers;                  /* Those of them that are advancing another communicator. */
    _Atomic int background_calls; /* Those that the AICPU thread may have to advance. */
    int context;
    struct p2p_peer *p2p_peers; /* By rank; made on first use, as are the next three. */
    bool *batch_channels_busy;
    struct length_table **length_tables;
    struct hccl_region *regions;
    int region_count;
    hccl_orphans orphans;    /* Transfers that MPI still had when the communicator failed. */
    hccl_workspace *retained; /* And the workspaces that they may use. */
    hccl_status status;
    hccl_comm *previous, *next; /* Among all communicators. */
    uint64_t batch_progress, progress_at_last_check;
    int64_t all_asked_ns;
    hccl_journal journal; /* From its records on, a new communicator is not cleared. */
    hccl_run run;
};

static inline size_t aligned(size_t bytes) {
    return (bytes + HCCL_ALIGNMENT - 1) & ~(size_t)(HCCL_ALIGNMENT - 1);
}

/* Notes the first thing that goes wrong; the engine then fails the communicator. */
static inline void note_fault(hccl_comm *comm, hccl_fault fault) {
    if (!comm->status.fault) {
        comm->status.fault = fault;
    }
}

static inline void note_scratch(hccl_comm *comm, size_t bytes) {
    comm->owner->status.scratch_bytes = larger(comm->owner->status.scratch_bytes, bytes);
}

static inline bool is_transfer(const hccl_run *run) {
    return run->traffic != HCCL_COLLECTIVE_TRAFFIC;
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

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    hash = (hash ^ hash >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    return hash ^ hash >> 32;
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

/* Whether its transfers are those of a round that has been posted. */
static inline bool is_in_round(const hccl_lane *lane) {
    return lane->phase != LANE_POSTING && lane->phase != LANE_DONE;
}

static inline int transfer_count(const hccl_lane *lane) {
    return lane->round->receive_count + lane->round->send_count;
}

static inline int64_t block_offset(const hccl_blocks *blocks, int block) {
    return blocks->offsets ? blocks->offsets[block] : blocks->offset + block * blocks->stride;
}

static inline hccl_view block_view(const hccl_blocks *blocks, int block) {
    const hccl_layout *layout = blocks->layouts ? blocks->layouts[block] : blocks->layout;
    return (hccl_view){blocks->base, block_offset(blocks, block), layout, blocks->array};
}

static inline bool block_has_gaps(const hccl_blocks *blocks, int block) {
    return blocks->has_gaps && (!blocks->layouts || blocks->layouts[block] || blocks->array);
}
