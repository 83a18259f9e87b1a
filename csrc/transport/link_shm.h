/* The link between ranks of one host. Each message is announced in a queue that only its sender
   writes; `shm_segments.h` has the ways in which the data follows. */
#pragma once

#include "runtime.h"

static inline bool shm_reaches(const hccl_comm *comm, int peer) {
    return comm->run.plan->link != HCCL_P2P && comm->peers[peer].neighbour >= 0;
}

/* These give the transfer its place in the queue, in the order of the round. */
void shm_post_send(hccl_lane *lane, hccl_transfer *transfer);
void shm_post_receive(hccl_lane *lane, hccl_transfer *transfer);

/* These return whether the transfer's state has changed. */
bool shm_advance_send(hccl_lane *lane, hccl_transfer *transfer);
bool shm_advance_receive(hccl_lane *lane, hccl_transfer *transfer);

/* Ends the loan of a received message. */
void shm_give_back(hccl_lane *lane, hccl_transfer *transfer);

/* Runs the fold and returns true if neighbours will read its result where it lies. Its stores are
   then chosen as those of staging are. */
bool shm_fold_for_lending(hccl_lane *lane, hccl_span result, int source_count);

/* Whether `peer` has yet to take something that this rank sent. */
bool shm_awaits_receipt(hccl_comm *comm, int peer);
