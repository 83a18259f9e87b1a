#include "mpi/calls.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define FUNCTIONS(X)                                                                         \
    X(Isend) X(Issend) X(Irecv) X(Test) X(Cancel) X(Iprobe) X(Improbe) X(Get_count) X(Mrecv) \
    X(Imrecv) X(Iallreduce) X(Grequest_complete) X(Abort) X(Comm_create_keyval)              \
    X(Grequest_start) X(Status_set_elements) X(Status_set_cancelled) X(Reduce_local)         \
    X(Op_commutative) X(Type_contiguous) X(Type_free) X(Finalized) X(Comm_free) X(Recv_init) \
    X(Add_error_class) X(Add_error_code) X(Add_error_string) X(Comm_call_errhandler)       \
    X(Comm_set_attr)

#define DECLARE(name) void *name;
static struct {
    void *handle;
    FUNCTIONS(DECLARE)
} library;

hccl_mpi_facts mpi;

const hccl_mpi_facts *hccl_loaded_mpi(void) { return &mpi; }

/* Room for any library's MPI_Status, which is never read here. */
typedef struct {
    int64_t opaque[8];
} status;

void *mpi_function(const char *name) {
    char direct[64]; /* Past our own interposer, and any other. */
    snprintf(direct, sizeof direct, "P%s", name);
    return dlsym(library.handle, direct) ?: dlsym(RTLD_DEFAULT, direct);
}

const char *hccl_load_mpi(const char *extension, const hccl_mpi_facts *facts) {
    library.handle = dlopen(extension, RTLD_LAZY | RTLD_NOLOAD);
    mpi = *facts;
#define LOAD(name)                                      \
    if (!(library.name = mpi_function("MPI_" #name))) { \
        return "MPI_" #name;                            \
    }
    FUNCTIONS(LOAD)
    return NULL;
}

int mpi_isend(const void *data, int bytes, int peer, int tag, hccl_handle comm, bool synchronous,
              hccl_handle *request) {
    WITH_HANDLES(
        int (*send)(const void *, int, H, int, int, H, H *) =
            synchronous ? library.Issend : library.Isend;
        H made = 0;
        int error = send(data, bytes, (H)mpi.byte, peer, tag, (H)comm, &made);
        *request = (hccl_handle)made;
        return error;)
}

int mpi_irecv(void *data, int bytes, int peer, int tag, hccl_handle comm, hccl_handle *request) {
    WITH_HANDLES(
        int (*receive)(void *, int, H, int, int, H, H *) = library.Irecv;
        H made = 0;
        int error = receive(data, bytes, (H)mpi.byte, peer, tag, (H)comm, &made);
        *request = (hccl_handle)made;
        return error;)
}

int mpi_test(hccl_handle *request, bool *done) {
    WITH_HANDLES(
        int (*test)(H *, int *, status *) = library.Test;
        H tested = (H)*request;
        status unused;
        int flag = 0, error = test(&tested, &flag, &unused);
        *request = (hccl_handle)tested;
        *done = flag || error;
        return error;)
}

int mpi_cancel(hccl_handle *request) {
    WITH_HANDLES(
        int (*cancel)(H *) = library.Cancel;
        H cancelled = (H)*request;
        return cancel(&cancelled);)
}

static int library_peer(int peer) { return peer == MPI_ANY ? mpi.any_source : peer; }
static int library_tag(int tag) { return tag == MPI_ANY ? mpi.any_tag : tag; }

int mpi_iprobe(int peer, int tag, hccl_handle comm, bool *found) {
    WITH_HANDLES(
        int (*probe)(int, int, H, int *, status *) = library.Iprobe;
        status unused;
        int flag = 0, error = probe(library_peer(peer), library_tag(tag), (H)comm, &flag, &unused);
        *found = flag;
        return error;)
}

int mpi_take(int peer, int tag, hccl_handle comm, void **data, hccl_handle *request) {
    *data = NULL;
    WITH_HANDLES(
        int (*probe)(int, int, H, int *, H *, status *) = library.Improbe;
        int (*count)(const status *, H, int *) = library.Get_count;
        int (*receive)(void *, int, H, H *, void *) = request ? library.Imrecv : library.Mrecv;
        H message = 0, made = 0;
        status found;
        int flag = 0, bytes = 0;
        int error = probe(library_peer(peer), library_tag(tag), (H)comm, &flag, &message, &found);
        if (error || !flag) {
            return error;
        }
        count(&found, (H)mpi.byte, &bytes);
        *data = malloc((size_t)bytes + 1);
        error = receive(*data, *data ? bytes : 0, (H)mpi.byte, &message,
                        request ? (void *)&made : &found);
        if (request) {
            *request = (hccl_handle)made;
        }
        return error;)
}

int mpi_ixor(const void *own, void *total, int bytes, hccl_handle comm, hccl_handle *request) {
    WITH_HANDLES(
        int (*reduce)(const void *, void *, int, H, H, H, H *) = library.Iallreduce;
        H made = 0;
        int error = reduce(own, total, bytes, (H)mpi.byte, (H)mpi.bitwise_xor, (H)comm, &made);
        *request = (hccl_handle)made;
        return error;)
}

bool hccl_apply_mpi_op(const void *op, void *left, void *right, int64_t count,
                       const hccl_datatype *type) {
    WITH_HANDLES(
        int (*reduce)(const void *, void *, int, H, H) = library.Reduce_local;
        return !reduce(left, right, count, (H)type->handle, *(const H *)op);)
}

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

static int report_status(void *grequest, status *result) {
    WITH_HANDLES(
        int (*set_elements)(status *, H, int) = library.Status_set_elements;
        int (*set_cancelled)(status *, int) = library.Status_set_cancelled;
        set_elements(result, (H)mpi.byte, 0);
        set_cancelled(result, 0);
        return error_of(grequest);)
}

static int ignore_cancel(void *grequest, int complete) {
    (void)grequest, (void)complete;
    return 0;
}

mpi_grequest *mpi_start_grequest(void) {
    mpi_grequest *grequest = calloc(1, sizeof *grequest);
    WITH_HANDLES(
        int (*start)(void *, void *, void *, void *, H *) = library.Grequest_start;
        H made = 0;
        if (!grequest || start(report_status, note_freeing, ignore_cancel, grequest, &made)) {
            free(grequest);
            return NULL;
        }
        grequest->handle = (hccl_handle)made;
        grequest->owners = 2;
        return grequest;)
}

void mpi_complete_grequest(mpi_grequest *grequest, bool failed) {
    hccl_handle handle = grequest->handle;
    grequest->error = failed ? mpi.failure_code : 0;
    hccl_release_request(grequest);
    WITH_HANDLES(
        int (*complete)(H) = library.Grequest_complete;
        complete((H)handle);)
}

int mpi_free_comm(hccl_handle comm) {
    WITH_HANDLES(
        int (*release)(H *) = library.Comm_free;
        H freed = (H)comm;
        return release(&freed);)
}

int mpi_abort(hccl_handle comm, int exit_code) {
    WITH_HANDLES(
        int (*end_job)(H, int) = library.Abort;
        return end_job((H)comm, exit_code);)
}

#define ON_DELETE(name, H)                                              \
    static int name(H comm, int keyval, void *attribute, void *extra) { \
        (void)keyval, (void)extra;                                      \
        ((void (*)(hccl_handle))attribute)((hccl_handle)comm);          \
        return 0;                                                       \
    }
ON_DELETE(on_delete_narrow, int)
ON_DELETE(on_delete_wide, void *)

/* A duplicate does not inherit the attribute. */
#define ON_COPY(name, H)                                                                     \
    static int name(H comm, int keyval, void *extra, void *old, void *copy, int *is_copied) { \
        (void)comm, (void)keyval, (void)extra, (void)old, (void)copy;                        \
        *is_copied = 0;                                                                      \
        return 0;                                                                            \
    }
ON_COPY(on_copy_narrow, int)
ON_COPY(on_copy_wide, void *)

int hccl_when_freed(hccl_handle comm, int *keyval, void (*callback)(hccl_handle)) {
    WITH_HANDLES(
        int (*create)(void *, void *, int *, void *) = library.Comm_create_keyval;
        int (*set)(H, int, void *) = library.Comm_set_attr;
        void *on_delete = sizeof(H) == sizeof(int) ? (void *)on_delete_narrow : on_delete_wide;
        void *on_copy = sizeof(H) == sizeof(int) ? (void *)on_copy_narrow : on_copy_wide;
        int error = *keyval ? 0 : create(on_copy, on_delete, keyval, NULL);
        return error ?: set((H)comm, *keyval, callback);)
}
