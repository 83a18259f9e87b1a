/* The link that every pair of ranks has: MPI point-to-point. */
#pragma once

#include "runtime.h"

void p2p_send(hccl_lane *lane, hccl_transfer *transfer);
void p2p_receive(hccl_lane *lane, hccl_transfer *transfer);
/* Returns whether the transfer is done. */
bool p2p_test(hccl_lane *lane, hccl_transfer *transfer, bool receiving);
/* Takes back the running call's receives, and keeps what MPI has not finished as orphans. */
void p2p_abandon(hccl_comm *comm);
/* Returns whether no orphan is left. */
bool p2p_test_orphans(hccl_comm *comm);
/* Whether peers may be waiting for MPI to finish this rank's orphans. */
bool p2p_abandoned_lately(void);
int p2p_tag(const hccl_comm *comm, uint64_t call, int peer, bool sending, int lane);
