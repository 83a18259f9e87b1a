#include "frontend/pmpi/served_comms.h"

#include <pthread.h>

#include "engine/finalize.h"
#include "frontend/pmpi/calls_in_mpi.h"
#include "frontend/pmpi/errors.h"
#include "mpi/calls.h"
#include "mpi/pmpi.h"
#include "to_python/callbacks.h"

enum { BUCKET_BITS = 10 };

/* New ones join at the end, so the first stays the first while its handle is in use. */
typedef struct {
    _Atomic hccl_handle first_handle; /* 0 if there is none. */
    communicator *first;
} bucket;

static struct {
    pthread_mutex_t mutex;
    bucket buckets[1 << BUCKET_BITS];
} table = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static bucket *bucket_for(hccl_handle handle) {
    return &table.buckets[index_of_handle(handle, BUCKET_BITS)];
}

/* Needs the mutex. */
static communicator **link_to(hccl_handle handle) {
    communicator **link = &bucket_for(handle)->first;
    while (*link && (*link)->handle != handle) {
        link = &(*link)->next_served;
    }
    return link;
}

communicator *find_served(hccl_handle handle) {
    const bucket *it = bucket_for(handle);
    hccl_handle first = atomic_load_explicit(&it->first_handle, memory_order_acquire);
    if (!first || first == handle) {
        return first ? it->first : NULL;
    }
    pthread_mutex_lock(&table.mutex);
    communicator *comm = *link_to(handle);
    pthread_mutex_unlock(&table.mutex);
    return comm;
}

/* Either may be NULL: to replace whatever has the handle, or to put nothing in its place. */
static void replace(hccl_handle handle, const communicator *expected, communicator *successor) {
    pthread_mutex_lock(&table.mutex);
    communicator **link = link_to(handle), *old = expected && *link != expected ? NULL : *link;
    if (old) {
        *link = old->next_served;
        old->handle = 0;
    }
    if (successor) {
        successor->program_handles_errors |= old && old->program_handles_errors;
        successor->handle = handle;
        successor->next_served = *link;
        *link = use_communicator(successor);
    }
    bucket *it = bucket_for(handle);
    atomic_store_explicit(&it->first_handle, it->first ? it->first->handle : 0,
                          memory_order_release);
    pthread_mutex_unlock(&table.mutex);
    if (old) {
        release_communicator(old);
    }
}

static _Thread_local int frees_in_progress;

/* After PMPI_Comm_free the handle may come back as that of other ranks. */
static void notice_freeing(hccl_handle handle) {
    if (!frees_in_progress) {
        replace(handle, NULL, NULL);
    }
}

void serve(communicator *comm, hccl_handle handle) {
    comm->observed = refer_to_handle(handle);
    if (comm->group->family->serves_compiled_code) {
        if (!also_when_comm_is_freed) {
            also_when_comm_is_freed = notice_freeing;
        }
        replace(handle, NULL, comm);
    }
}

/* Where calls are not observed, nothing else notices it. */
static void watch_for_freeing(const communicator *comm, hccl_handle handle) {
    static _Thread_local int keyval;
    const observed_comm *observed = follow(comm->observed);
    if (!observed || !observed->notices_freeing) {
        hccl_when_freed(handle, &keyval, notice_freeing);
    }
}

bool follow_constructor(communicator *parent, constructor_kind kind, hccl_handle parents_handle,
                        hccl_handle handle, bool is_pending, python_access *ask,
                        communicator **child) {
    if (!derive_communicator(parent, kind, parents_handle, handle, child)) {
        return false;
    }
    if (*child) {
        serve(*child, handle);
    }
    if (*child && !is_pending && parent->group->family->serves_compiled_code) {
        watch_for_freeing(*child, handle);
    }
    byte_string named = {(char *)&handle, is_pending ? 0 : sizeof handle};
    return !*child || !parent->group->family->traces_calls ||
           ask(*child, HCCL_NAME_COMM, named, NULL);
}

void follow_renaming(hccl_handle handle) {
    communicator *comm = find_served(handle);
    if (comm && comm->group->family->traces_calls) {
        ask_from_compiled_code(comm, HCCL_NAME_COMM, (byte_string){(char *)&handle, sizeof handle},
                               NULL);
    }
}

int construct_comm(const mpi_call *call) {
    mpi_function_id function = call->function;
    hccl_handle parents_handle = as_handle(call->arguments[0]);
    communicator *parent = hccl_has_finalized() ? NULL : find_served(parents_handle), *child;
    int error = run_in_mpi(call);
    if (error || !parent) {
        return error;
    }
    bool is_pending = function == CALL_Comm_idup || function == CALL_Comm_idup_with_info;
    hccl_handle handle =
        read_handle((void *)call->arguments[ARITIES[function] - 1 - is_pending], 0);
    constructor_kind kind = duplicates_comm(function)            ? SAME_RANKS
                            : function == CALL_Comm_create_group ? GROUPS_RANKS
                                                                 : SOME_RANKS;
    if (!follow_constructor(parent, kind, parents_handle, handle, is_pending,
                            ask_from_compiled_code, &child)) {
        return report_refusal(call, parent);
    }
    if (child) {
        release_communicator(child);
    }
    return 0;
}

/* An attribute's callback may still make calls on it, so it is served to the end. */
int free_comm(const mpi_call *call) {
    void *address = (void *)call->arguments[0];
    hccl_handle handle = address ? read_handle(address, 0) : 0;
    communicator *comm = address ? find_served(handle) : NULL;
    bool is_known = comm && follow(comm->observed);
    comm_reference observed = is_known ? comm->observed : refer_to_handle(handle);
    if (comm) {
        use_communicator(comm);
    }
    withdraw_comm(observed);
    dying_comm dying = {handle, dying_comms};
    dying_comms = &dying;
    frees_in_progress += comm != NULL;
    int error = call->function == CALL_Comm_disconnect ? run_in_mpi(call)
                                                       : pass_on(call->function, call->arguments);
    frees_in_progress -= comm != NULL;
    dying_comms = dying.outer;
    if (error) {
        reinstate_comm(observed);
    } else {
        forget_freed_comm(handle, observed);
    }
    if (comm && !error) {
        replace(handle, comm, NULL);
    }
    if (comm) {
        release_communicator(comm);
    }
    return error;
}

/* mpi4py sets a handler of its own accord on each communicator that it makes. */
int set_error_handler(const mpi_call *call) {
    communicator *comm = find_served(as_handle(call->arguments[0]));
    if (comm && (!is_from_mpi4py(call) || is_from_wrapped_method(call))) {
        comm->program_handles_errors =
            as_handle(call->arguments[1]) == hccl_constants.errors_return;
    }
    return run_in_mpi(call);
}
