#include "call/communicator.h"

#include <pthread.h>
#include <stdlib.h>

#include "call/recent_calls.h"
#include "engine/lifecycle.h"
#include "mpi/pmpi.h"
#include "state/lock.h"

python_hooks python;

static struct {
    pthread_mutex_t mutex;
    communicator *newest;
    size_t count;
    _Atomic uint64_t other_hand_overs[HCCL_REASON_COUNT], groups_led;
} registry = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* ---- Groups ---- */

/* Fill in its members, and then finish it. */
static rank_group *new_group(const hccl_family *family, int size) {
    rank_group *group = malloc(sizeof *group + size * (sizeof *group->peers + sizeof(int)));
    if (group) {
        *group = (rank_group){.first = group, .family = family, .settings = family->settings};
        group->members = (int *)(group->peers + size);
        group->settings.size = size;
        group->settings.peers = group->peers;
    }
    return group;
}

/* Dies, hosts and pods count in the order in which the group's ranks come to them, so groups that
   are spread alike have one shape, wherever they lie. Returns false without memory. */
static bool find_shape(rank_group *group) {
    const hccl_family *family = group->family;
    int(*numbers)[HCCL_PLACE_LEVELS] = calloc(family->die_count, sizeof *numbers);
    int counts[HCCL_PLACE_LEVELS] = {0};
    uint64_t shape = mix(0, family->planner); /* Two small numbers would cancel in `mix`. */
    for (int rank = 0; numbers && rank < group->settings.size; rank++) {
        const hccl_member *member = &family->members[group->members[rank]];
        for (int level = 0; level < HCCL_PLACE_LEVELS; level++) {
            int *number = &numbers[member->places[level]][level];
            shape = mix(shape + 1, *number = *number ?: ++counts[level]);
        }
        shape = mix(shape + 1, member->place_in_table);
    }
    group->shape = mix(shape, group->settings.rank);
    bool succeeded = numbers;
    free(numbers);
    return succeeded;
}

/* Frees the group if it fails. */
static bool finish_group(rank_group *group) {
    const hccl_family *family = group->family;
    hccl_comm_settings *settings = &group->settings;
    bool have_threads = group->is_on_one_host = true;
    for (int rank = 0; rank < settings->size; rank++) {
        int member = group->members[rank];
        group->peers[rank] = family->settings.peers[member];
        settings->rank = member == family->settings.rank ? rank : settings->rank;
        have_threads &= family->members[member].has_threads;
        group->is_on_one_host &= !group->peers[rank].is_remote;
    }
    const hccl_engine *engines = family->engines[have_threads][settings->size == 1];
    settings->nonblocking_engine = engines[false];
    settings->blocking_engine = engines[true];
    bool succeeded = find_shape(group);
    if (!succeeded) {
        free(group);
    }
    return succeeded;
}

static void release_group(rank_group *group) {
    if (--group->uses) {
        return;
    }
    if (group->first == group) {
        python.with_gil(python.release_object, group->family_owner);
    } else {
        release_group(group->first);
    }
    forget_recent_calls(group->recent_calls);
    free(group);
}

/* MPICH 5.0 gives a grid that leaves ranks out its parent's group, so the size is asked apart. */
static rank_group *subgroup(const rank_group *parent, hccl_handle parents_handle,
                            hccl_handle handle) {
    int size = 0;
    PMPI(Comm_size, handle, &size);
    rank_group *group = new_group(parent->family, size);
    if (!group) {
        return NULL;
    }
    int *ranks = (int *)group->peers;
    for (int rank = 0; rank < size; rank++) {
        ranks[rank] = rank;
    }
    hccl_handle own = 0, parents = 0;
    PMPI(Comm_group, handle, &own);
    PMPI(Comm_group, parents_handle, &parents);
    PMPI(Group_translate_ranks, read_handle(&own, 0), size, ranks, read_handle(&parents, 0),
         group->members);
    PMPI(Group_free, &own);
    PMPI(Group_free, &parents);
    for (int rank = 0; rank < size; rank++) {
        group->members[rank] = parent->members[group->members[rank]];
    }
    if (!finish_group(group)) {
        return NULL;
    }
    (group->first = parent->first)->uses++;
    return group;
}

/* ---- Making and freeing ---- */

/* For a step that takes the engine lock, and neither waits nor enters MPI. */
static void with_engine_lock(void (*step)(void *), communicator *comm) {
    if (engine_try_lock()) {
        step(comm);
        engine_unlock();
    } else {
        python.without_gil(step, comm);
    }
}

static void make_queue(void *new_comm) {
    communicator *comm = new_comm;
    if ((comm->queue = hccl_comm_new(comm->settings, comm->first_key)) && comm->parent) {
        hccl_comm_set_owner(comm->queue, use_communicator(comm->parent)->queue);
    }
}

static void free_queue(void *comm) { hccl_comm_free(((communicator *)comm)->queue); }

static communicator *new_communicator(rank_group *group, uint64_t shape, uint64_t key,
                                      communicator *parent) {
    communicator *comm = malloc(sizeof *comm);
    group->uses++;
    if (comm) {
        *comm =
            (communicator){NULL, &group->settings, group, shape, key, .parent = parent, .uses = 1};
        with_engine_lock(make_queue, comm);
    }
    if (!comm || !comm->queue) {
        free(comm);
        release_group(group);
        refuse_for_memory();
        return NULL;
    }
    pthread_mutex_lock(&registry.mutex);
    if ((comm->older = registry.newest)) {
        comm->older->newer = comm;
    }
    registry.newest = comm;
    registry.count++;
    pthread_mutex_unlock(&registry.mutex);
    return comm;
}

communicator *first_communicator(const hccl_family *family, void *family_owner, uint64_t key) {
    rank_group *group = new_group(family, family->settings.size);
    for (int rank = 0; group && rank < family->settings.size; rank++) {
        group->members[rank] = rank;
    }
    if (!group || !finish_group(group)) {
        refuse_for_memory();
        return NULL;
    }
    group->family_owner = family_owner;
    return new_communicator(group, group->shape, key, NULL);
}

/* All ranks of a parent make its children in the same order, so they find the key with no message.
   Its first rank tells apart the children of one constructor call. */
static uint64_t child_key(const communicator *parent, uint64_t serial,
                          const hccl_comm_settings *child) {
    return mix(mix(parent->first_key, serial), child->peers[0].rank) >> 2;
}

communicator *further_queue(communicator *parent) {
    uint64_t key = child_key(parent, -++parent->queues_made, parent->settings);
    communicator *made = new_communicator(parent->group, parent->shape, key, parent);
    if (made && parent->suspended) {
        made->suspended = true;
        hccl_comm_suspend(made->queue);
    }
    return made;
}

/* Threads may make such communicators in any order, so their first rank numbers them. */
static uint64_t agree_on_serial(hccl_handle handle) {
    uint64_t serial = UINT64_C(1) << 61 | ++registry.groups_led;
    PMPI(Bcast, &serial, (int)sizeof serial, mpi.byte, 0, handle);
    return serial;
}

bool derive_communicator(communicator *parent, constructor_kind kind, hccl_handle parents_handle,
                         hccl_handle handle, communicator **child) {
    uint64_t serial = kind == GROUPS_RANKS ? 0 : ++parent->constructor_calls;
    *child = NULL;
    if (handle == mpi.null_comm) {
        return true;
    }
    rank_group *group =
        kind == SAME_RANKS ? parent->group : subgroup(parent->group, parents_handle, handle);
    if (!group) {
        return refuse_for_memory();
    }
    uint64_t key = child_key(parent, serial ?: agree_on_serial(handle), &group->settings);
    if ((*child = new_communicator(group, group->shape, key, NULL))) {
        (*child)->program_handles_errors = parent->program_handles_errors;
        (*child)->recent_calls = atomic_exchange(&group->recent_calls, NULL);
    }
    return *child;
}

static void destroy(communicator *comm) {
    with_engine_lock(free_queue, comm);
    for (int reason = 0; reason < HCCL_REASON_COUNT; reason++) {
        if (comm->handed_over[reason]) {
            registry.other_hand_overs[reason] += comm->handed_over[reason];
        }
    }
    forget_recent_calls(atomic_exchange(&comm->group->recent_calls, comm->recent_calls));
    release_group(comm->group);
    if (comm->parent) {
        release_communicator(comm->parent);
    }
    free(comm->neighborhood);
    free(comm);
}

/* Only the last use, and the last but for a session's, need the registry. */
static bool release_one_of_many(communicator *comm) {
    for (int uses = comm->uses; uses > 2;) {
        if (atomic_compare_exchange_weak(&comm->uses, &uses, uses - 1)) {
            return true;
        }
    }
    return false;
}

void release_communicator(communicator *comm) {
    if (release_one_of_many(comm)) {
        return;
    }
    pthread_mutex_lock(&registry.mutex);
    int left = --comm->uses;
    void *session =
        left == 1 && comm->kept_session ? atomic_exchange(&comm->kept_session, NULL) : NULL;
    if (!left) {
        *(comm->newer ? &comm->newer->older : &registry.newest) = comm->older;
        if (comm->older) {
            comm->older->newer = comm->newer;
        }
        registry.count--;
    }
    pthread_mutex_unlock(&registry.mutex);
    if (session) {
        python.with_gil(python.release_object, session);
    } else if (!left) {
        destroy(comm);
    }
}

/* ---- Finding ---- */

communicator **list_communicators(const communicator *parent) {
    pthread_mutex_lock(&registry.mutex);
    communicator **list = calloc(registry.count + 1, sizeof *list), *each = registry.newest;
    while (each && each->older) {
        each = each->older;
    }
    for (communicator **end = list; list && each; each = each->newer) {
        if (!parent || each->parent == parent) {
            *end++ = use_communicator(each);
        }
    }
    pthread_mutex_unlock(&registry.mutex);
    return list;
}

communicator *communicator_with_key(uint64_t key) {
    pthread_mutex_lock(&registry.mutex);
    communicator *each = registry.newest;
    while (each && hccl_comm_key(each->queue) != key) {
        each = each->older;
    }
    each = each ? use_communicator(each) : NULL;
    pthread_mutex_unlock(&registry.mutex);
    return each;
}

void count_hand_over(communicator *comm, hccl_reason reason) {
    (comm ? (comm->parent ?: comm)->handed_over : registry.other_hand_overs)[reason]++;
}

uint64_t hccl_other_hand_overs(hccl_reason reason) { return registry.other_hand_overs[reason]; }
