/* A mirror is what MPI gets in place of a buffer on a device: host memory with the same data. */
#pragma once

#include "call/checker.h"
#include "device/pinned.h"

typedef struct {
    hccl_blocks blocks; /* Without a device, the buffer has no mirror. */
    int64_t bytes;
    char *base; /* For MPI. */
    /* If the data lies far apart, MPI gets pages of which most are never touched. The data then
       passes through the pinned memory without its gaps, as it does if MPI takes it packed. */
    pinned_memory *pinned;
    bool is_packed;
    char *pages;
    size_t page_bytes;
    char *fetched; /* A copy of the pinned memory, which shows how far MPI has written. */
    size_t pinned_bytes;
} mirror;

/* Those that return false have said why in `device_failure`. */

/* With `may_pack`, data with gaps is given to MPI as `bytes` of MPI_PACKED. */
bool open_mirror(mirror *it, const call_buffer *buffer, bool may_pack);
/* These wait for their copies. The second writes the first `bytes` of the data. If that was fetched
   and `will_be_stored`, it leaves out the end of each block that MPI has not changed. */
bool fetch_mirror(mirror *it, bool will_be_stored);
bool store_mirror(const mirror *it, int64_t bytes);
/* Also for one that is all zeros, or that has failed to open. */
void close_mirror(const mirror *it);

/* Whether MPI must be told that it is packed. */
static inline bool is_given_packed(const mirror *it) { return it->is_packed && !it->pages; }
