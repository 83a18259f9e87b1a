/* Lets a plan run on buffers that lie on a device. Each lane works on a copy of its slice in pinned
   memory. While it does, the device takes the slice before and delivers the next one.

   These need the engine lock, and note a fault on trouble. */
#pragma once

#include "state/comm.h"

/* For a run whose lanes have entered their first slices. */
void staging_start(hccl_run *run);
/* Whether the lane's slice has come, or after its last one, whether all results have gone. */
bool staging_is_ready(hccl_lane *lane);
/* The lane's rounds are over. Returns false if it must try again later. */
bool staging_leave_slice(hccl_lane *lane);
/* One of these ends it. */
void staging_finish(hccl_run *run);
void staging_abandon(hccl_run *run);
