/* The communicators of this process. */
#pragma once

#include "state.h"

/* These need the engine lock. */
hccl_comm *all_comms(void);
/* What is left of a recently freed one: its journal, fabric and context. Or NULL. */
const hccl_comm *freed_comm(uint64_t key);
