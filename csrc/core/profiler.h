/* Times calls, for traces and summaries. Both names need the engine lock. */
#pragma once

#include "state.h"

extern bool profiler_is_on;

/* Records a call that ends now. */
void profiler_record(const hccl_call *call, bool failed);
