/* Runs a plan once for each slice of the message, and can stop and go on at any wait. */
#pragma once

#include "runtime.h"

/* Makes `call` the communicator's running call. On trouble it notes a fault. */
void slices_start(hccl_comm *comm, const hccl_call *call);
/* Takes each lane as far as it gets without waiting, one slice at most. Returns whether any moved.
   The call is complete when `comm->run.lanes_left` is 0. */
bool slices_advance(hccl_comm *comm);
void slices_finish(hccl_comm *comm);
