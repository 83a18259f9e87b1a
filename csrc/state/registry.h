/* The fabrics and communicators of this process. The engine lock guards them. */
#pragma once

#include "state/comm.h"

/* A peer may still wait for a rank that has freed the communicator, and ask why. */
enum { FREED_COMMS = 256 };

typedef struct {
    uint64_t key;
    hccl_fabric *fabric;
    int context;
    struct length_table *edges;
    size_t journal_bytes;
    char journal[]; /* As far as it was written. */
} comm_remains;

typedef struct {
    hccl_fabric *_Atomic fabrics; /* It only grows, at its head, so reading it needs no lock. */
    hccl_comm *comms, *busy_comms;
    comm_remains *freed[FREED_COMMS];
} hccl_registry;
extern hccl_registry registry;

/* Those of a recently freed one, or NULL. */
const comm_remains *freed_comm(uint64_t key);
