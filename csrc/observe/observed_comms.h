/* What reports need to know of any communicator of MPI's, whether or not we run its collectives.
   A window or a file stands for the communicator on which it was made. */
#pragma once

#include "mpi/library.h"

/* The library's own communicators stay out of all reports. */
void hccl_ignore_comm(hccl_handle handle);

/* ---- From here on for C only ---- */

#include <pthread.h>
#include <stdatomic.h>

typedef enum { OBJECT_NONE, OBJECT_COMM, OBJECT_GROUP, OBJECT_WINDOW, OBJECT_FILE } object_kind;

enum { OUTSIDE_JOB = -2 };

/* For each rank of a group, its rank in the job. */
typedef struct {
    int uses, size;
    uint64_t hash;
    int in_job[];
} rank_list;

/* Its memory is only ever reused for another one, so an old pointer can be checked. */
typedef struct observed_comm {
    uint64_t id;   /* The same on all its ranks. Unless `is_exact`, others may have it too. */
    bool is_exact; /* Its whole descent from the job's communicator was seen. */
    bool is_inter, is_ignored;
    bool notices_freeing; /* Even by PMPI_Comm_free, and then calls `also_when_comm_is_freed`. */
    _Atomic bool is_being_freed;
    atomic_int borrowers; /* Threads that use its handle without the program's asking. */
    _Atomic uint64_t collective_calls; /* That this rank has begun in MPI. */
    rank_list *_Atomic ranks;          /* Of its peers. NULL until it is first used. */
    char name[64];
    int uses;
    _Atomic uint32_t generation;
    struct observed_comm *next_unused;
} observed_comm;

/* It may outlive the communicator. */
typedef struct {
    const observed_comm *comm;
    uint32_t generation;
} comm_reference;

/* It guards these, and the descriptions of waits. No one calls MPI or waits while holding it. */
extern pthread_mutex_t observed_mutex;

/* It spares a communicator a second attribute, which would slow MPI_Comm_dup down. */
extern void (*_Atomic also_when_comm_is_freed)(hccl_handle handle);

/* The communicators that this thread is freeing. MPI runs their attributes' callbacks meanwhile,
   and MPICH may crash or hang if a call from one of those sets an attribute. */
typedef struct dying_comm {
    hccl_handle handle;
    const struct dying_comm *outer;
} dying_comm;
extern _Thread_local const dying_comm *dying_comms;

void observe_comms_of_job(hccl_handle comm);
hccl_handle job_comm(void);

enum { RECENT_OBJECT_BITS = 2 };

typedef struct {
    uint64_t removals;
    hccl_handle handle;
    object_kind kind;
    observed_comm *comm;
} recent_object;

extern _Thread_local recent_object recent_objects[1 << RECENT_OBJECT_BITS];
extern _Atomic uint64_t removed_objects;
observed_comm *look_up_observed(object_kind kind, hccl_handle handle, recent_object *recent);

/* For a handle that the calling thread is using. Gives NULL for one that is null, ignored or
   unknown. It asks MPI about a communicator the first time. */
static inline observed_comm *find_observed(object_kind kind, hccl_handle handle) {
    recent_object *it = &recent_objects[index_of_handle(handle, RECENT_OBJECT_BITS)];
    return it->handle == handle && it->removals == removed_objects && it->kind == kind
               ? it->comm
               : look_up_observed(kind, handle, it);
}

/* Returns its place among them, from 1. An atomic sum would wait for the processor's store buffer,
   and threads that count at once have no order in common with other ranks anyway. */
static inline uint64_t count_collective_call(observed_comm *comm) {
    uint64_t sequence = comm->collective_calls + 1;
    atomic_store_explicit(&comm->collective_calls, sequence, memory_order_release);
    return sequence;
}

/* For a call on a group. Release it afterwards. */
observed_comm *observe_group(hccl_handle group);
void release_observed(observed_comm *comm);

/* After a constructor. `sequence` is that call's among the parent's `collective_calls`, or 0 if
   not all of the parent's ranks made it. With `is_pending` MPI is still making the child. */
void observe_child(observed_comm *parent, uint64_t sequence, bool has_same_ranks, bool is_pending,
                   hccl_handle child);
void observe_object(object_kind kind, hccl_handle handle, observed_comm *made_on);
void forget_object(object_kind kind, hccl_handle handle);
/* Another thread may have got the handle for a new communicator already. */
void forget_freed_comm(hccl_handle handle, comm_reference freed);
void rename_observed(observed_comm *comm, const char *name);

/* For a communicator that may not be usable yet. */
comm_reference refer_to_handle(hccl_handle handle);

static inline comm_reference refer_to(const observed_comm *comm) {
    return (comm_reference){comm, comm ? comm->generation : 0};
}

/* NULL if it is gone. Without the mutex it may go at any time. */
static inline const observed_comm *follow(comm_reference reference) {
    return reference.comm && reference.comm->generation == reference.generation ? reference.comm
                                                                                : NULL;
}

static inline int rank_in_job(const observed_comm *comm, int rank) {
    const rank_list *ranks = comm ? comm->ranks : NULL;
    return ranks && 0 <= rank && rank < ranks->size ? ranks->in_job[rank] : OUTSIDE_JOB;
}

/* Gives the job's communicator first, and returns how many. Another thread that would free one of
   them waits until they are given back. */
int borrow_usable_comms(hccl_handle *handles, comm_reference *comms, int room);
void give_comms_back(const comm_reference *comms, int count);
/* Before MPI frees it, and after MPI has refused to. */
void withdraw_comm(comm_reference comm);
void reinstate_comm(comm_reference comm);

/* It starts as zeros. */
typedef struct {
    const observed_comm *comm;
    const struct entry *entry;
    int next_bucket;
} observed_place;

/* Goes through all that are not ignored, and returns false after the last. Needs the mutex. */
bool next_observed(observed_place *place);
