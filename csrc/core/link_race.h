/* Two copies through a ring, or one by the kernel? That depends on the processor and on what its
   caches hold, and never changes a result. So large exchanges try both now and then. */
#pragma once

#include "state.h"

/* Sets the run's link, before its first step. */
void begin_link_trial(hccl_run *run);
void end_link_trial(hccl_run *run);
