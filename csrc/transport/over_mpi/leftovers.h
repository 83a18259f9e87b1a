/* What a failure leaves in MPI: transfers that it has not finished, and messages that no one will
   receive. An MPI may have room for only a hundred of those. */
#pragma once

#include "transport/over_mpi/peers.h"

typedef struct p2p_orphan {
    hccl_handle request;
    void *copy;
    bool writes_to_caller;
} p2p_orphan;

void adopt_orphan(hccl_comm *comm, p2p_orphan orphan);
/* Returns whether MPI is done with all of them. */
bool test_orphans(hccl_comm *comm);
/* Tells each peer the tags that it should discard, and discards those that they have told. */
void discard_stale_messages(hccl_comm *comm);
