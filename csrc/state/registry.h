/* The fabrics and communicators of this process. The engine lock guards them. */
#pragma once

#include "state/comm.h"

/* A peer may still wait for a rank that has freed the communicator, and ask why. */
enum { FREED_COMMS = 256 };

typedef struct {
    hccl_fabric *_Atomic fabrics; /* It only grows, at its head, so reading it needs no lock. */
    hccl_comm *comms, *busy_comms, *freed[FREED_COMMS];
} hccl_registry;
extern hccl_registry registry;

/* What is left of a recently freed one: its journal, fabric and context. Or NULL. */
const hccl_comm *freed_comm(uint64_t key);
