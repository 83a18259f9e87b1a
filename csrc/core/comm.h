/* The communicators of this process. */
#pragma once

#include "state.h"

/* These take the engine lock. `key` is the same on all ranks, and no other communicator has it. */
hccl_comm *comm_new(const hccl_comm_settings *settings, uint64_t key);
void comm_free(hccl_comm *comm);

/* These need it. */
hccl_comm *all_comms(void);
/* What is left of a recently freed one: its journal, fabric and context. Or NULL. */
const hccl_comm *freed_comm(uint64_t key);
