#include "observe/observed_comms.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/common.h"
#include "mpi/calls.h"
#include "mpi/pmpi.h"

enum { BUCKETS = 256, KEPT_AFTER_FREE = 64, LONGEST_MPI_NAME = 512 };

typedef struct entry {
    object_kind kind;
    hccl_handle handle;
    observed_comm *comm;
    bool is_usable; /* MPI has finished making it, and will tell us when it is freed. */
    bool is_described, has_attribute;
    struct entry *next;
} entry;

pthread_mutex_t observed_mutex = PTHREAD_MUTEX_INITIALIZER;
_Thread_local recent_object recent_objects[1 << RECENT_OBJECT_BITS];
_Atomic uint64_t removed_objects;
_Thread_local const dying_comm *dying_comms;

/* A borrower may itself be waiting, for a lock of MPI's that the freeing thread holds. */
static const int64_t LONGEST_WAIT_FOR_BORROWERS = SECOND;

static struct {
    entry *buckets[BUCKETS];
    observed_comm *unused;
    observed_comm *freed[KEPT_AFTER_FREE]; /* Their requests may still be open. */
    unsigned freed_count;
    hccl_handle job_comm, job_group;
    int keyval;
} table;

/* ---- These need the mutex ---- */

static entry **link_to(object_kind kind, hccl_handle handle) {
    entry **link = &table.buckets[mix(0, handle) % BUCKETS];
    while (*link && ((*link)->handle != handle || (*link)->kind != kind)) {
        link = &(*link)->next;
    }
    return link;
}

static observed_comm *new_observed(void) {
    observed_comm *comm = table.unused ?: calloc(1, sizeof *comm);
    if (comm) {
        table.unused = comm->next_unused;
        comm->id = comm->collective_calls = *comm->name = 0;
        comm->is_exact = comm->is_inter = comm->is_ignored = comm->notices_freeing = false;
        atomic_store_explicit(&comm->is_being_freed, false, memory_order_relaxed);
    }
    return comm;
}

static void release(observed_comm *comm) {
    if (--comm->uses) {
        return;
    }
    comm->generation++;
    rank_list *ranks = atomic_exchange(&comm->ranks, NULL);
    if (ranks && !--ranks->uses) {
        free(ranks);
    }
    comm->next_unused = table.unused;
    table.unused = comm;
}

static void remove_entry(object_kind kind, hccl_handle handle) {
    entry **link = link_to(kind, handle), *found = *link;
    if (found) {
        *link = found->next;
        removed_objects++;
        observed_comm **oldest = &table.freed[table.freed_count++ % KEPT_AFTER_FREE];
        if (*oldest) {
            release(*oldest);
        }
        *oldest = found->comm;
        free(found);
    }
}

static entry *add_entry(object_kind kind, hccl_handle handle, observed_comm *comm) {
    if (!comm) {
        return NULL;
    }
    comm->uses++;
    remove_entry(kind, handle);
    entry *added = *link_to(kind, handle) = malloc(sizeof *added);
    if (added) {
        *added = (entry){kind, handle, comm, .is_described = kind != OBJECT_COMM};
    } else {
        release(comm);
    }
    return added;
}

static entry *entry_of_comm(hccl_handle handle) {
    return *link_to(OBJECT_COMM, handle) ?: add_entry(OBJECT_COMM, handle, new_observed());
}

/* Takes the list over. */
static void give_ranks(observed_comm *comm, rank_list *ranks) {
    if (comm->ranks || !ranks) {
        free(ranks);
        return;
    }
    for (int rank = 0; rank < ranks->size; rank++) {
        ranks->hash = mix(ranks->hash + 1, ranks->in_job[rank]);
    }
    comm->ranks = ranks;
    comm->id = comm->is_exact ? comm->id : ranks->hash;
}

/* ---- Asking MPI ---- */

static rank_list *ranks_of_group(hccl_handle group) {
    int size = 0;
    PMPI(Group_size, group, &size);
    rank_list *list = malloc(sizeof *list + size * sizeof(int));
    int *ranks = list ? malloc((size + 1) * sizeof *ranks) : NULL;
    if (!ranks) {
        free(list);
        return NULL;
    }
    *list = (rank_list){.uses = 1, .size = size};
    for (int rank = 0; rank < size; rank++) {
        ranks[rank] = list->in_job[rank] = rank;
    }
    if (group != table.job_group) {
        PMPI(Group_translate_ranks, group, size, ranks, table.job_group, list->in_job);
    }
    for (int rank = 0; rank < size; rank++) {
        list->in_job[rank] = list->in_job[rank] < 0 ? OUTSIDE_JOB : list->in_job[rank];
    }
    free(ranks);
    return list;
}

static rank_list *ranks_of_comm(hccl_handle handle, bool is_inter) {
    hccl_handle group = 0;
    int size = 0;
    if ((is_inter ? mpi_functions.Comm_remote_group : mpi_functions.Comm_group)(handle, &group)) {
        return NULL;
    }
    rank_list *list = ranks_of_group(read_handle(&group, 0));
    PMPI(Group_free, &group);
    /* MPICH 5.0 gives a grid that leaves ranks out its parent's group. */
    if (list && !is_inter && !PMPI(Comm_size, handle, &size)) {
        list->size = smaller(list->size, size);
    }
    return list;
}

void (*_Atomic also_when_comm_is_freed)(hccl_handle handle);

static void forget_comm(hccl_handle handle) {
    forget_object(OBJECT_COMM, handle);
    if (also_when_comm_is_freed && handle != table.job_comm) {
        also_when_comm_is_freed(handle);
    }
}

/* Only one thread may set it: MPI would delete the first, as if the communicator were freed. */
static void set_attribute_once(hccl_handle handle) {
    pthread_mutex_lock(&observed_mutex);
    entry *found = entry_of_comm(handle);
    bool is_first = found && !found->has_attribute;
    if (is_first) {
        found->has_attribute = true;
    }
    pthread_mutex_unlock(&observed_mutex);
    if (is_first) {
        hccl_when_freed(handle, &table.keyval, forget_comm);
    }
}

static observed_comm *describe(hccl_handle handle, bool has_ranks) {
    char name[LONGEST_MPI_NAME] = "";
    int is_inter = 0, length;
    if (PMPI(Comm_test_inter, handle, &is_inter)) {
        return NULL;
    }
    if (handle != mpi.comm_self) { /* MPI_Finalize may be freeing that one. */
        set_attribute_once(handle);
    }
    PMPI(Comm_get_name, handle, name, &length);
    rank_list *ranks = has_ranks ? NULL : ranks_of_comm(handle, is_inter);
    pthread_mutex_lock(&observed_mutex);
    entry *found = entry_of_comm(handle);
    observed_comm *comm = found ? found->comm : NULL;
    if (found && !found->is_described) {
        found->is_usable = found->is_described = true;
        comm->is_inter = is_inter;
        snprintf(comm->name, sizeof comm->name, "%.*s", (int)sizeof comm->name - 1, name);
        give_ranks(comm, ranks);
    } else {
        free(ranks);
    }
    pthread_mutex_unlock(&observed_mutex);
    return comm;
}

static bool may_describe(hccl_handle handle) {
    const dying_comm *dying = dying_comms;
    while (dying && dying->handle != handle) {
        dying = dying->outer;
    }
    return handle && handle != mpi.null_comm && !dying;
}

/* ---- For others ---- */

observed_comm *look_up_observed(object_kind kind, hccl_handle handle, recent_object *recent) {
    uint64_t removals = removed_objects;
    pthread_mutex_lock(&observed_mutex);
    const entry *found = *link_to(kind, handle);
    entry seen = found ? *found : (entry){0};
    pthread_mutex_unlock(&observed_mutex);
    observed_comm *comm = seen.comm;
    if (kind == OBJECT_COMM && !seen.is_described) {
        comm = may_describe(handle) ? describe(handle, comm && comm->ranks) : NULL;
    }
    if (!comm || comm->is_ignored) {
        return NULL;
    }
    *recent = (recent_object){removals, handle, kind, comm};
    return comm;
}

hccl_handle job_comm(void) { return table.job_comm; }

void observe_comms_of_job(hccl_handle handle) {
    PMPI(Comm_group, table.job_comm = handle, &table.job_group);
    table.job_group = read_handle(&table.job_group, 0);
    observed_comm *comm = find_observed(OBJECT_COMM, handle);
    if (comm) {
        comm->id = comm->is_exact = true;
    }
}

void hccl_ignore_comm(hccl_handle handle) {
    pthread_mutex_lock(&observed_mutex);
    entry *added = add_entry(OBJECT_COMM, handle, new_observed());
    if (added) {
        added->comm->is_ignored = added->is_described = true;
    }
    pthread_mutex_unlock(&observed_mutex);
}

observed_comm *observe_group(hccl_handle group) {
    rank_list *ranks = group && group != mpi.null_group ? ranks_of_group(group) : NULL;
    pthread_mutex_lock(&observed_mutex);
    observed_comm *comm = ranks ? new_observed() : NULL;
    if (comm) {
        comm->uses++;
        give_ranks(comm, ranks);
    } else {
        free(ranks);
    }
    pthread_mutex_unlock(&observed_mutex);
    return comm;
}

void release_observed(observed_comm *comm) {
    pthread_mutex_lock(&observed_mutex);
    release(comm);
    pthread_mutex_unlock(&observed_mutex);
}

void observe_child(observed_comm *parent, uint64_t sequence, bool has_same_ranks, bool is_pending,
                   hccl_handle child) {
    if (child == mpi.null_comm) {
        return;
    }
    bool is_usable = !is_pending && !hccl_when_freed(child, &table.keyval, forget_comm);
    pthread_mutex_lock(&observed_mutex);
    entry *added = add_entry(OBJECT_COMM, child, new_observed());
    if (added) {
        observed_comm *comm = added->comm;
        added->is_usable = added->has_attribute = comm->notices_freeing = is_usable;
        comm->is_exact = parent->is_exact && sequence;
        comm->id = comm->is_exact   ? mix(mix(0, parent->id), sequence)
                   : has_same_ranks ? parent->id
                                    : 0;
        if (has_same_ranks && (comm->ranks = parent->ranks)) {
            comm->ranks->uses++;
        }
    }
    pthread_mutex_unlock(&observed_mutex);
}

void observe_object(object_kind kind, hccl_handle handle, observed_comm *made_on) {
    pthread_mutex_lock(&observed_mutex);
    add_entry(kind, handle, made_on);
    pthread_mutex_unlock(&observed_mutex);
}

void forget_object(object_kind kind, hccl_handle handle) {
    pthread_mutex_lock(&observed_mutex);
    remove_entry(kind, handle);
    pthread_mutex_unlock(&observed_mutex);
}

void forget_freed_comm(hccl_handle handle, comm_reference freed) {
    pthread_mutex_lock(&observed_mutex);
    const entry *found = *link_to(OBJECT_COMM, handle);
    if (found && found->comm == follow(freed)) {
        remove_entry(OBJECT_COMM, handle);
    }
    pthread_mutex_unlock(&observed_mutex);
}

void rename_observed(observed_comm *comm, const char *name) {
    pthread_mutex_lock(&observed_mutex);
    snprintf(comm->name, sizeof comm->name, "%s", name);
    pthread_mutex_unlock(&observed_mutex);
}

comm_reference refer_to_handle(hccl_handle handle) {
    pthread_mutex_lock(&observed_mutex);
    const entry *found = *link_to(OBJECT_COMM, handle);
    comm_reference reference = refer_to(found ? found->comm : NULL);
    pthread_mutex_unlock(&observed_mutex);
    return reference;
}

bool next_observed(observed_place *place) {
    do {
        place->entry = place->entry ? place->entry->next : NULL;
        while (!place->entry && place->next_bucket < BUCKETS) {
            place->entry = table.buckets[place->next_bucket++];
        }
    } while (place->entry && place->entry->comm->is_ignored);
    return (place->comm = place->entry ? place->entry->comm : NULL);
}

static bool borrow(observed_comm *comm) {
    comm->borrowers++; /* First, so that either it sees the freeing thread or that sees it. */
    bool is_there = !comm->is_being_freed;
    comm->borrowers -= !is_there;
    return is_there;
}

int borrow_usable_comms(hccl_handle *handles, comm_reference *comms, int room) {
    pthread_mutex_lock(&observed_mutex);
    const entry *jobs = *link_to(OBJECT_COMM, table.job_comm);
    int count = 0;
    if (jobs && borrow(jobs->comm)) {
        handles[count] = jobs->handle;
        comms[count++] = refer_to(jobs->comm);
    }
    for (observed_place place = {0}; count < room && next_observed(&place);) {
        if (place.entry != jobs && place.entry->is_usable && borrow(place.entry->comm)) {
            handles[count] = place.entry->handle;
            comms[count++] = refer_to(place.comm);
        }
    }
    pthread_mutex_unlock(&observed_mutex);
    return count;
}

void give_comms_back(const comm_reference *comms, int count) {
    for (int i = 0; i < count; i++) {
        ((observed_comm *)comms[i].comm)->borrowers--;
    }
}

void withdraw_comm(comm_reference reference) {
    observed_comm *comm = (observed_comm *)follow(reference);
    if (!comm) {
        return;
    }
    comm->is_being_freed = true;
    int64_t deadline = comm->borrowers ? now_ns() + LONGEST_WAIT_FOR_BORROWERS : 0;
    while (comm->borrowers && now_ns() < deadline) {
        sched_yield();
    }
}

void reinstate_comm(comm_reference reference) {
    observed_comm *comm = (observed_comm *)follow(reference);
    if (comm) {
        comm->is_being_freed = false;
    }
}
