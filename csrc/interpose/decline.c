#include "interpose/decline.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    word world, byte;
} handles;

/* The program may hold the copy that counts. */
static word open_mpis(const char *name) {
    return (word)(dlsym(RTLD_DEFAULT, name) ?: mpi_symbol(name));
}

/* Zeros for an MPI of none of the three families. */
static handles find_handles(void) {
    int (*get_abi_version)(int *, int *) = mpi_symbol("PMPI_Abi_get_version"), major = 0, minor;
    if (get_abi_version && !get_abi_version(&major, &minor) && major > 0) {
        return (handles){0x101, 0x247};
    }
    if (mpi_symbol("ompi_mpi_comm_world")) {
        return (handles){open_mpis("ompi_mpi_comm_world"), open_mpis("ompi_mpi_byte")};
    }
    return mpi_symbol("MPIR_Dup_fn") ? (handles){0x44000000, 0x4c00010d} : (handles){0};
}

/* Joins the first exchange of runtime/config_exchange.py, with a `RankEntry` whose last two fields
   are set. A blocking call would not meet the others' nonblocking one. */
static void tell_other_ranks(handles mpi) {
    int (*get_size)(word, int *) = mpi_symbol("PMPI_Comm_size"), size;
    int (*start)(void *, int, word, void *, int, word, word, word *) =
        mpi_symbol("PMPI_Iallgather");
    int (*wait)(word *, void *) = mpi_symbol("PMPI_Wait");
    int64_t entry[7] = {[5] = 1, [6] = 1}, status[8];
    void *table = start && !get_size(mpi.world, &size) ? calloc(size, sizeof entry) : NULL;
    word request;
    if (table &&
        !start(entry, sizeof entry, mpi.byte, table, sizeof entry, mpi.byte, mpi.world, &request)) {
        wait(&request, status);
    }
    free(table);
}

void *hccl_decline(const char *why, const char *detail) {
    fprintf(stderr, "hccl_mpi: all calls stay with MPI, because %s%s\n", why, detail);
    handles mpi = find_handles();
    if (mpi.world) {
        tell_other_ranks(mpi);
    }
    dlerror();
    return NULL;
}
