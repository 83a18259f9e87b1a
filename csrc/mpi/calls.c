#include "mpi/calls.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "mpi/pmpi.h"

_Atomic uint64_t control_bytes;

void hccl_count_control_bytes(size_t bytes) { control_bytes += bytes; }

/* MPI has written a handle of its own width there. */
static int widen(hccl_handle *handle, int error) {
    *handle = read_handle(handle, 0);
    return error;
}

int mpi_isend(const void *data, int bytes, int peer, int tag, hccl_handle comm, bool synchronous,
              hccl_handle *request) {
    int (*send)() = synchronous ? mpi_functions.Issend : mpi_functions.Isend;
    return widen(request, send(data, bytes, mpi.byte, peer, tag, comm, request));
}

int mpi_irecv(void *data, int bytes, int peer, int tag, hccl_handle comm, hccl_handle *request) {
    return widen(request, PMPI(Irecv, data, bytes, mpi.byte, peer, tag, comm, request));
}

int mpi_test(hccl_handle *request, bool *done) {
    mpi_status unused;
    int flag = 0, error = widen(request, PMPI(Test, narrow(request), &flag, &unused));
    *done = flag || error;
    return error;
}

int mpi_cancel(hccl_handle *request) { return widen(request, PMPI(Cancel, narrow(request))); }

static int library_peer(int peer) { return peer == MPI_ANY ? mpi.any_source : peer; }
static int library_tag(int tag) { return tag == MPI_ANY ? mpi.any_tag : tag; }

int mpi_iprobe(int peer, int tag, hccl_handle comm, bool *found) {
    mpi_status unused;
    int flag = 0, error = PMPI(Iprobe, library_peer(peer), library_tag(tag), comm, &flag, &unused);
    *found = flag;
    return error;
}

int mpi_take(int peer, int tag, hccl_handle comm, void **data, hccl_handle *request) {
    *data = NULL;
    hccl_handle message = 0;
    mpi_status found;
    int flag = 0, bytes = 0;
    int error = PMPI(Improbe, library_peer(peer), library_tag(tag), comm, &flag, &message, &found);
    if (error || !flag) {
        return error;
    }
    PMPI(Get_count, &found, mpi.byte, &bytes);
    *data = malloc((size_t)bytes + 1);
    bytes = *data ? bytes : 0;
    control_bytes += bytes;
    return request ? widen(request, PMPI(Imrecv, *data, bytes, mpi.byte, &message, request))
                   : PMPI(Mrecv, *data, bytes, mpi.byte, &message, &found);
}

int mpi_ixor(const void *own, void *total, int bytes, hccl_handle comm, hccl_handle *request) {
    return widen(request,
                 PMPI(Iallreduce, own, total, bytes, mpi.byte, mpi.bitwise_xor, comm, request));
}

int mpi_free_comm(hccl_handle comm) { return PMPI(Comm_free, narrow(&comm)); }

bool hccl_apply_mpi_op(const void *op, void *left, void *right, int64_t count,
                       const hccl_datatype *type) {
    return !PMPI(Reduce_local, left, right, (int)count, type->handle, read_handle(op, 0));
}

/* ---- Generalized requests ---- */

/* The engine or MPI may be last: an MPI may let go at once of a request freed while it runs. */
void hccl_release_request(mpi_grequest *grequest) {
    if (grequest && atomic_fetch_sub(&grequest->owners, 1) == 1) {
        free(grequest);
    }
}

bool hccl_request_was_freed(const mpi_grequest *grequest) { return grequest->was_freed; }

static int note_freeing(void *grequest) {
    ((mpi_grequest *)grequest)->was_freed = true;
    hccl_release_request(grequest);
    return 0;
}

/* MPI may read a grequest in one thread and let go in another. It orders the two by atomics that
   ThreadSanitizer cannot see, so a reader counts as an owner too. */
static int error_of(mpi_grequest *grequest) {
    grequest->owners++;
    int error = grequest->error;
    hccl_release_request(grequest);
    return error;
}

static int report_status(void *grequest, mpi_status *result) {
    PMPI(Status_set_elements, result, mpi.byte, 0);
    PMPI(Status_set_cancelled, result, 0);
    return error_of(grequest);
}

static int ignore_cancel(void *grequest, int complete) {
    (void)grequest, (void)complete;
    return 0;
}

mpi_grequest *mpi_start_grequest(void) {
    mpi_grequest *grequest = calloc(1, sizeof *grequest);
    hccl_handle made = 0;
    if (!grequest ||
        PMPI(Grequest_start, report_status, note_freeing, ignore_cancel, grequest, &made)) {
        free(grequest);
        return NULL;
    }
    grequest->handle = read_handle(&made, 0);
    grequest->owners = 2;
    return grequest;
}

void mpi_complete_grequest(mpi_grequest *grequest, bool failed) {
    hccl_handle handle = grequest->handle;
    grequest->error = failed ? mpi.failure_code : 0;
    hccl_release_request(grequest);
    PMPI(Grequest_complete, handle);
}

/* ---- Attributes ---- */

int mpi_copy_no_attribute(hccl_handle owner, int keyval, void *extra, void *old, void *copy,
                          int *is_copied) {
    (void)owner, (void)keyval, (void)extra, (void)old, (void)copy;
    *is_copied = 0;
    return 0;
}

static int call_attribute(hccl_handle comm, int keyval, void (*attribute)(hccl_handle),
                          void *extra) {
    (void)keyval, (void)extra;
    attribute(as_handle(comm));
    return 0;
}

int hccl_when_freed(hccl_handle comm, int *keyval, void (*callback)(hccl_handle)) {
    int error =
        *keyval ? 0 : PMPI(Comm_create_keyval, mpi_copy_no_attribute, call_attribute, keyval, NULL);
    return error ?: PMPI(Comm_set_attr, comm, *keyval, callback);
}
