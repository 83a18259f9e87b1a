/* In MPICH's family, a test may give a message's error to the handler of MPI_COMM_WORLD, where the
   blocking call would give it to that of the message's communicator. So while the program has
   different handlers, its blocking calls go to MPI as they are. */
#pragma once

#include "frontend/pmpi/entry.h"

extern _Atomic bool error_handlers_differ;

/* After the program has set `handler` on this communicator. */
void compare_error_handlers(hccl_handle comm, hccl_handle handler);

static inline bool must_block_in_mpi(void) {
    return the_interposer->has_tool || error_handlers_differ;
}
