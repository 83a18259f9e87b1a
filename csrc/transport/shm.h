/* The link between ranks of one host. Each message is announced in a queue that only its sender
   writes; `shm_segments.h` has the ways in which the data follows. */
#pragma once

#include "state.h"

static inline bool shm_reaches(const hccl_lane *lane, int peer) {
    return lane->run->plan->link != HCCL_P2P && lane->comm->settings.peers[peer].local_rank >= 0;
}

/* For each of a round's transfers in turn, before any of them advances. */
void shm_post(hccl_lane *lane, hccl_transfer *transfer);

/* These return whether the transfer's state has changed. */
bool shm_advance_send(hccl_lane *lane, hccl_transfer *transfer);
bool shm_advance_receive(hccl_lane *lane, hccl_transfer *transfer);

/* Ends the loan of a received message. */
void shm_give_back(hccl_lane *lane, hccl_transfer *transfer);

/* Runs the fold and returns true if local peers will read its result where it lies. Its stores are
   then chosen as those of staging are. */
bool shm_fold_for_lending(hccl_lane *lane, char *result, size_t bytes, int source_count);

/* Ends the loans of a round that will never finish, in both directions. */
void shm_abandon(hccl_lane *lane);
/* Drops what has come for a communicator that failed. */
void shm_discard(hccl_comm *comm);

/* Whether `peer` has yet to take something that this rank sent. */
bool shm_awaits_receipt(hccl_comm *comm, int peer);
