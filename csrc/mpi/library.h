/* Loads the MPI that mpi4py has loaded. Handles are `int` in MPICH's family, and pointers in Open
   MPI and the standard ABI. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Any MPI handle, whatever its width in the library. */
typedef uintptr_t hccl_handle;

typedef struct {
    int handle_bytes, any_source, any_tag, proc_null, failure_code;
    int status_source_offset, status_tag_offset;
    hccl_handle byte, packed, bitwise_xor, comm_self, null_comm, null_group;
} hccl_mpi_facts;

/* Finds MPI's functions among the libraries that `extension` links. Returns NULL, or the name
   of one that is missing. */
const char *hccl_load_mpi(const char *extension, const hccl_mpi_facts *facts);

/* ---- From here on for C only ---- */

extern hccl_mpi_facts mpi;

/* In a table of 2 ** `bits` entries. */
static inline unsigned index_of_handle(hccl_handle handle, int bits) {
    return handle * UINT64_C(0x9E3779B97F4A7C15) >> (64 - bits);
}

/* Open MPI's is not, from the program's first nonblocking file call on. */
bool mpi_progress_is_thread_safe(void);
