/* The communicators of this process. Both functions need the engine lock. */
#pragma once

#include "runtime.h"

hccl_comm *all_comms(void);
/* The journal of a recently freed communicator, or NULL. */
const hccl_journal *freed_journal(uint64_t key);
