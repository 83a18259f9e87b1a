/* The transports that all communicators within one set of ranks share: a pair of private MPI
   communicators, and shared memory. */
#pragma once

#include "journal.h"

struct hccl_fabric {
    hccl_handle data, control;
    hccl_handle barrier; /* The request of the one in MPI_Finalize. */
    bool joins_jobs, has_entered_barrier;
    struct hccl_shm *shm; /* NULL if this rank shares no memory. */
    int tag_bits, long_context_bits, last_context;
    struct introduction *introductions; /* That no communicator has asked for yet. */
    hccl_checksum checksum, total;            /* This rank's, and that of all ranks at the end. */
    hccl_fabric *next;
    enum { CONTEXT_FREE, CONTEXT_TAKEN, CONTEXT_RETIRED } __attribute__((packed)) contexts[];
};

/* The list only grows, at its head, so reading it needs no lock. */
hccl_fabric *all_fabrics(void);
