/* Runs a plan once for each slice of the message, and can stop and go on at any wait. */
#pragma once

#include "state/comm.h"

/* On trouble it notes a fault. A collective must be in the journal already. */
void slices_start(hccl_run *run, hccl_comm *comm, const hccl_plan *plan,
                  const hccl_arguments *arguments, hccl_traffic traffic);
/* Takes each lane as far as it gets without waiting, one slice at most. Returns whether any moved.
   The run is complete when `lanes_left` is 0. */
bool slices_advance(hccl_run *run);
/* One of these ends every run that has started. */
void slices_finish(hccl_run *run);
void slices_abandon(hccl_run *run);
