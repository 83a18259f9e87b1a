/* The few MPI functions that the runtime calls. An `int` result is MPI's error code, or 0. */
#pragma once

#include <stddef.h>

#include "mpi/datatype.h"

/* `keyval` is 0 at first, and belongs to this callback. MPI_Finalize begins with MPI_COMM_SELF. */
int hccl_when_freed(hccl_handle comm, int *keyval, void (*callback)(hccl_handle));
/* Through MPI_Reduce_local. `op` points to the handle, which is read only now. */
bool hccl_apply_mpi_op(const void *op, void *left, void *right, int64_t count,
                       const hccl_datatype *type);
/* Of our own small messages, which must not be taken for a transfer of the program's. */
void hccl_count_control_bytes(size_t bytes);

/* ---- From here on for C only ---- */

extern _Atomic uint64_t control_bytes;

/* Room for any library's MPI_Status. */
typedef struct {
    int words[16];
} __attribute__((aligned(8))) mpi_status;

static inline int source_in(const mpi_status *status) {
    return status->words[mpi.status_source_offset / sizeof(int)];
}

static inline int tag_in(const mpi_status *status) {
    return status->words[mpi.status_tag_offset / sizeof(int)];
}

enum { MPI_ANY = -1 }; /* As a source or a tag. */

int mpi_isend(const void *data, int bytes, int peer, int tag, hccl_handle comm, bool synchronous,
              hccl_handle *request);
int mpi_irecv(void *data, int bytes, int peer, int tag, hccl_handle comm, hccl_handle *request);
int mpi_test(hccl_handle *request, bool *done);
int mpi_cancel(hccl_handle *request);
int mpi_iprobe(int peer, int tag, hccl_handle comm, bool *found);
/* Receives a waiting message into new memory, or with a `request` starts to. `*data` stays NULL
   without one. */
int mpi_take(int peer, int tag, hccl_handle comm, void **data, hccl_handle *request);
/* Starts an Allreduce with MPI_BXOR. */
int mpi_ixor(const void *own, void *total, int bytes, hccl_handle comm, hccl_handle *request);

/* A generalized request. MPI frees it once it is both completed and awaited. */
typedef struct mpi_grequest {
    hccl_handle handle;
    _Atomic int error;
    _Atomic int owners; /* At first the engine and MPI. */
    _Atomic bool was_freed;
} mpi_grequest;

mpi_grequest *mpi_start_grequest(void);
void mpi_complete_grequest(mpi_grequest *grequest, bool failed);
bool hccl_request_was_freed(const mpi_grequest *held);
void hccl_release_request(mpi_grequest *held);

int mpi_free_comm(hccl_handle comm);
/* As the copy function of a keyval whose attribute a duplicate does not inherit. */
int mpi_copy_no_attribute(hccl_handle owner, int keyval, void *extra, void *old, void *copy,
                          int *is_copied);
