/* Times calls, for traces and summaries. Both names need the engine lock. */
#pragma once

#include "runtime.h"

extern bool profiler_is_on;

/* Records the communicator's running call, which ends now. */
void profiler_record(hccl_comm *comm, bool failed);
