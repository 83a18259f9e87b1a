/* The process owns scratch and MPI's copies, and runs lease them. These need the engine lock. */
#pragma once

#include "device/copier.h"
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
/* As `copy_view`, from the view's start. It lets go of the lock, and notes a fault on trouble. */
bool copy_for_call(hccl_comm *comm, hccl_device *device, copy_direction direction,
                   const hccl_view *view, char *packed, int64_t bytes);
