/* Batches of transfers. */
#pragma once

#include "state/comm.h"

/* As hccl_list_awaited. A peer is `absent` until it lists the other end of a transfer. */
void hccl_list_batch_peers(hccl_comm *comm, bool *awaited, bool *absent);

/* ---- From here on for C only. These need the engine lock. ---- */

/* Starts the batch or takes it further, and returns whether anything moved. */
bool batch_advance(hccl_call *call, bool *complete);
/* Whether `other` is a batch too, with a transfer of the same peer and direction. */
bool batches_share_a_channel(const hccl_call *batch, const hccl_call *other);
/* A peer of a transfer that is under way, or -1. */
int find_batch_blocker(const hccl_call *call);
/* Gives up the batches of a communicator that has failed. */
void batches_abandon(hccl_comm *comm);
/* One of the communicator's that has started, or NULL. */
const hccl_call *first_open_batch(const hccl_comm *comm);
