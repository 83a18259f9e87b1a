#include "interpose/decline.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    word world, byte, bitwise_or;
} handles;

/* The program may hold the copy that counts. */
static word open_mpis(const char *name) {
    return (word)(dlsym(RTLD_DEFAULT, name) ?: mpi_symbol(name));
}

/* Zeros for an MPI of none of the three families. */
static handles find_handles(void) {
    int (*get_abi_version)(int *, int *) = mpi_symbol("PMPI_Abi_get_version"), major = 0, minor;
    if (get_abi_version && !get_abi_version(&major, &minor) && major > 0) {
        return (handles){0x101, 0x247, 0x29};
    }
    if (mpi_symbol("ompi_mpi_comm_world")) {
        return (handles){open_mpis("ompi_mpi_comm_world"), open_mpis("ompi_mpi_byte"),
                         open_mpis("ompi_mpi_op_bor")};
    }
    return mpi_symbol("MPIR_Dup_fn") ? (handles){0x44000000, 0x4c00010d, 0x58000008} : (handles){0};
}

/* Joins the first exchange of runtime/config_exchange.py, as a rank that needs the interposer and
   lacks it. A blocking call would not meet the others' nonblocking one. */
static void tell_other_ranks(handles mpi) {
    enum { ROW_BYTES = 64 };
    int (*get_size)(word, int *) = mpi_symbol("PMPI_Comm_size"), size;
    int (*get_rank)(word, int *) = mpi_symbol("PMPI_Comm_rank"), rank;
    int (*start)(void *, void *, int, word, word, word, word *) = mpi_symbol("PMPI_Iallreduce");
    int (*wait)(word *, void *) = mpi_symbol("PMPI_Wait");
    if (!start || get_size(mpi.world, &size) || get_rank(mpi.world, &rank)) {
        return;
    }
    int bytes = ROW_BYTES + (size + 7) / 8;
    unsigned char *row = calloc(2, bytes);
    if (!row) {
        return;
    }
    row[0] = 1;
    row[ROW_BYTES + rank / 8] = 1 << rank % 8;
    word request, status[8];
    if (!start(row, row + bytes, bytes, mpi.byte, mpi.bitwise_or, mpi.world, &request)) {
        wait(&request, status);
    }
    free(row);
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
