/* A plan under way, with its lanes and their transfers. The engine lock guards them. */
#pragma once

#include "kernels/common.h"
#include "plan/plan.h"
#include "state/fabric.h"
#include "state/status.h"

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
    bool is_urgent;   /* Others may wait for its end, so it is tested out of turn. */
    bool was_matched; /* Its envelope has been sent or accepted, and only the data is left. */
    uint8_t dtype;
    uint32_t call_hash;
    char *address; /* It counts only if contiguous. */
    size_t bytes;
    transport_words transports;
} hccl_transfer;

typedef enum { LANE_POSTING, LANE_RECEIVING, LANE_SENDING, LANE_DONE, LANE_CORRUPTED } hccl_phase;

typedef struct hccl_run hccl_run;

/* Lane n runs slices n, n + lanes, ... with scratch, tags and queues of its own. */
typedef struct {
    struct hccl_comm *comm;
    hccl_run *run;
    int number;
    hccl_phase phase;
    bool has_only_to_store; /* Its last result is on its way to a device. */
    int64_t offset;        /* Of the slice within each block. */
    int64_t window, piece; /* Of the longest block in this slice. */
    const hccl_round *round;
    const hccl_blocks *blocks[2]; /* The run's input and output, or their copies on the host. */
    char *scratch;
    char *aside; /* What an in-place Reduce_scatter puts back, or NULL. */
    char **borrowed; /* By slot: where a borrowed chunk really is. */
    hccl_transfer *transfers;
    int64_t short_of_room_since; /* A send waits for the room that others hold. Else 0. */
    transport_words transports;
} hccl_lane;

/* Memory that a run leases from the process (workspace.c). */
typedef struct hccl_workspace {
    struct hccl_workspace *next;
    size_t bytes;
    _Alignas(HCCL_ALIGNMENT) char room[];
} hccl_workspace;

/* A plan under way: a collective, or one transfer of a batch. */
struct hccl_run {
    struct hccl_comm *comm;
    const hccl_plan *plan;
    const hccl_arguments *arguments;
    const hccl_round *rounds;
    const hccl_message *messages;
    const hccl_fold *folds;
    const hccl_place *places;
    hccl_blocks input;  /* That of the arguments, or a copy of its data. */
    hccl_blocks output; /* That of the arguments, less the spare room that is known so far. */
    bool allows_spare_room;
    int untold_lengths; /* Until there are none, only the first slice runs. */
    /* A transport may offer a block whole with its first slice (transport/shm/unsliced.c). */
    bool lends_blocks;    /* The call is large enough for that, and its input lies on the host. */
    bool has_offered;     /* Until that slice is over, no other runs. */
    int64_t *moved_whole; /* By message: if not 0, later slices leave it out. It may be NULL. */
    int64_t copied_ahead; /* How far the blocks for this rank itself went with that slice. */
    int64_t sliced_bytes; /* Of the longest block that later slices have to move. */
    hccl_traffic traffic;
    bool was_posted; /* The sends and early copies of the round that comes next are done. */
    hccl_transfer_header *headers; /* Of a transfer: its own and its peer's. Else NULL. */
    hccl_kernel kernel, output_kernel;
    const void **sources;
    hccl_workspace *workspace, *input_copy;
    struct hccl_staging *staging; /* NULL unless a buffer lies on a device. */
    int64_t slice_bytes, grain; /* Chunks are cut at multiples of the grain. */
    size_t slot_bytes, scratch_bytes;
    int64_t bytes_in_front; /* Of an in-place Reduce_scatter's result. */
    bool outgrows_cache;    /* Its output may be written past the cache. */
    int lane_count, lanes_left;
    hccl_lane lanes[HCCL_MAX_LANES];
};

/* Of a copy that is not cut into slices: a wait must get to look at its signals and deadline. */
enum { LONGEST_STEP = 4 << 20 };

static inline int64_t *moved_whole(const hccl_lane *lane, const hccl_transfer *transfer) {
    return &lane->run->moved_whole[transfer->message - lane->run->messages];
}

static inline bool moves_whole(const hccl_lane *lane, const hccl_transfer *transfer) {
    return lane->run->moved_whole && *moved_whole(lane, transfer);
}

static inline bool is_transfer(const hccl_run *run) {
    return run->traffic != HCCL_COLLECTIVE_TRAFFIC;
}

/* Whether its transfers are those of a round that has been posted. */
static inline bool is_in_round(const hccl_lane *lane) {
    return lane->phase != LANE_POSTING && lane->phase != LANE_DONE;
}

static inline int transfer_count(const hccl_lane *lane) {
    return lane->round->receive_count + lane->round->send_count;
}
