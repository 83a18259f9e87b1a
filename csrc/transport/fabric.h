/* The transports that all communicators within one set of ranks share: a pair of private MPI
   communicators, and shared memory. These need the engine lock. */
#pragma once

#include "journal.h"

struct hccl_fabric {
    hccl_handle data, control, meeting;
    struct hccl_shm *shm; /* NULL if this rank shares no memory. */
    uint64_t pass;
    int tag_bits, long_context_bits, last_context;
    struct introduction *introductions; /* That no communicator has asked for yet. */
    hccl_checksum checksum, total;            /* This rank's, and that of all ranks at the end. */
    hccl_fabric *next;
    enum { CONTEXT_FREE, CONTEXT_TAKEN, CONTEXT_RETIRED } __attribute__((packed)) contexts[];
};

hccl_fabric *all_fabrics(void);

/* Messages between two ranks must start in the order of their round. So in each pass over a
   round's transfers, one that has to wait marks its peer with the number of the pass. */
static inline void begin_pass(hccl_comm *comm) { comm->settings.fabric->pass++; }

static inline uint64_t current_pass(const hccl_comm *comm) { return comm->settings.fabric->pass; }
