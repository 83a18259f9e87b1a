/* Small calls that do without the slice loop for as long as they can. All of it needs the lock. */
#pragma once

#include "state/comm.h"

/* These two return whether the call is complete. Else it is running, and has slices unless the
   communicator has `short_steps_left`. The first is for one that the journal has just entered. */
bool short_start(hccl_comm *comm, hccl_call *call);
bool short_advance(hccl_comm *comm, hccl_call *call);

/* While the running call waits, those behind it may send what does not depend on it. So a series
   of small calls waits for its peers once, and not once for each. */
void send_ahead(hccl_comm *comm);
