/* Registered memory: arrays that the ranks of a host have mapped from each other. These need the
   engine lock. */
#pragma once

#include "state/comm.h"

/* A staged send is done at once, while a zero-copy one waits for its ack: so small messages are
   staged even where they could be read in place. */
enum { SMALLEST_ZERO_COPY = 16 << 10 };

typedef struct hccl_region {
    char **bases; /* By rank. */
    size_t own_bytes;
} hccl_region;

/* A second queue uses those of its owner. */
TRANSPORT_STATE(shm_comm, SHM_TRANSPORT, hccl_comm, {
    hccl_region *regions;
    _Atomic int region_count; /* It is also read without the lock. */
})

static inline char *region_base(const hccl_comm *comm, int region, int rank) {
    return shm_comm(comm->owner)->regions[region].bases[rank];
}

/* Whether the bytes lie in one of this rank's regions, and in which. */
bool find_region(const hccl_comm *comm, const char *address, size_t bytes, int *found);
void free_regions(hccl_comm *comm);
