/* Scratch belongs to the process, and a run leases it. These need the engine lock. */
#pragma once

#include "state/comm.h"

/* Returns NULL without memory. */
hccl_workspace *workspace_lease(size_t bytes);
void workspace_return(hccl_workspace *workspace);
/* Keeps it, if any, until the failed communicator is resumed: MPI may still use it. */
void workspace_retain(hccl_comm *comm, hccl_workspace *workspace);
void workspace_free_retained(hccl_comm *comm);

/* Copies the data of the blocks without their gaps, and makes `blocks` describe the copy. The
   caller frees it. */
hccl_workspace *copy_blocks(hccl_comm *comm, hccl_blocks *blocks);
