/* The link that every pair of ranks has: MPI point-to-point. */
#pragma once

#include "state.h"

/* Returns false, and leaves the transfer TRANSFER_UNPOSTED, if it must be tried again. */
bool p2p_post(hccl_lane *lane, hccl_transfer *transfer);
/* For a lane that `lacks_context`, between two passes. */
void p2p_learn_contexts(hccl_lane *lane);
/* Returns whether the transfer is done. */
bool p2p_test(hccl_lane *lane, hccl_transfer *transfer);
/* Takes back the lane's receives, and keeps what MPI has not finished as orphans. */
void p2p_abandon(hccl_lane *lane);
/* Gives receives into the caller's memory a little time to end. */
void p2p_await_orphans(hccl_comm *comm);
/* Returns whether no orphan is left. */
bool p2p_test_orphans(hccl_comm *comm);
/* Whether peers may be waiting for MPI to finish this rank's orphans. */
bool p2p_abandoned_lately(void);
void p2p_reset(hccl_comm *comm);
