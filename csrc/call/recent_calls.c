#include "call/recent_calls.h"

#include <stdlib.h>
#include <string.h>

#include "mpi/library.h"
#include "observe/threads.h"

enum { SLOTS = 16 };
/* Clearing the slots costs more than a few checks, and many groups end after a call or two. */
enum { CALLS_BEFORE_SLOTS = 4 };

typedef struct recent_call {
    uintptr_t words[KEY_WORDS];
    uint64_t shape;
    plan_entry *plan;
    checked_call checked;
    hccl_arguments arguments;
} recent_call;

/* A call may take any slot, so that no two calls of a short loop keep replacing each other. */
typedef struct recent_calls {
    uint32_t hashes[SLOTS]; /* 0 for an empty slot. */
    uint64_t replacements;
    recent_call slots[SLOTS];
} recent_calls;

/* Threads share MPI_COMM_SELF, though the standard forbids it, and the slots have no lock. */
static bool may_use_slots(const communicator *comm) {
    return comm->settings->size > 1 || is_main_thread();
}

static uint32_t hash_of(const call_key *key) {
    uint64_t sum = 0;
    for (int i = 0; i < KEY_WORDS; i++) {
        sum += key->words[i] << 3 * i;
    }
    return index_of_handle(sum, 32) | 1;
}

static recent_call *find_slot(recent_calls *calls, uint32_t hash) {
    for (int i = 0; i < SLOTS; i++) {
        if (calls->hashes[i] == hash) {
            return &calls->slots[i];
        }
    }
    return NULL;
}

/* Replacing the oldest would leave nothing to recall in a loop of more calls than slots. */
static recent_call *take_slot(recent_calls *calls, uint32_t hash) {
    recent_call *it = find_slot(calls, hash) ?: find_slot(calls, 0);
    it = it ?: &calls->slots[mix(0, ++calls->replacements) % SLOTS];
    calls->hashes[it - calls->slots] = hash;
    return it;
}

static bool lie_apart(const call_key *key, const checked_call *checked) {
    uintptr_t sent = (uintptr_t)key->addresses[SENT],
              received = (uintptr_t)key->addresses[RECEIVED];
    return !checked->bytes[SENT] || !checked->bytes[RECEIVED] ||
           sent + checked->bytes[SENT] <= received || received + checked->bytes[RECEIVED] <= sent;
}

static bool hold_derived_types(const recent_call *it, held_resources *held) {
    const hccl_datatype *const *types = it->checked.derived_types;
    if ((types[SENT] || types[RECEIVED]) && it->checked.datatypes_freed != hccl_datatypes_freed) {
        return false;
    }
    for (int side = SENT; side <= RECEIVED; side++) {
        if (types[side]) {
            hold_datatype_again(held, types[side]);
        }
    }
    return true;
}

plan_entry *recall_call(const communicator *comm, const call_key *key, hccl_call *call,
                        held_resources *held) {
    bool has_slots = may_use_slots(comm) && comm->recent_calls;
    const recent_call *it = has_slots ? find_slot(comm->recent_calls, hash_of(key)) : NULL;
    if (!it) {
        return NULL;
    }
    uintptr_t differences = it->shape ^ comm->shape;
    for (int i = 0; i < KEY_WORDS; i++) {
        differences |= it->words[i] ^ key->words[i];
    }
    if (differences || !lie_apart(key, &it->checked) || !hold_derived_types(it, held)) {
        return NULL;
    }
    call->plan = (const hccl_plan *)it->plan->plan;
    call->arguments = it->arguments;
    call->arguments.input.base = key->addresses[it->checked.input];
    call->arguments.output.base = key->addresses[it->checked.output];
    return it->plan;
}

void remember_call(communicator *comm, const call_key *key, const hccl_call *call,
                   const checked_call *checked, plan_entry *plan) {
    const hccl_family *family = comm->group->family;
    const hccl_arguments *arguments = &call->arguments;
    int collective = arguments->signature.collective;
    bool has_lists = has_lengths(collective) && collective != HCCL_NEIGHBOR_ALLGATHER &&
                     collective != HCCL_NEIGHBOR_ALLTOALL;
    if (!may_use_slots(comm) || !family->keeps_plans || family->logs_calls ||
        arguments->user_op || arguments->device_work || has_lists || checked->reaches_outside ||
        !lie_apart(key, checked)) {
        return;
    }
    if (!comm->recent_calls && comm->group->calls_without_slots < CALLS_BEFORE_SLOTS) {
        comm->group->calls_without_slots++;
    } else if (comm->recent_calls || (comm->recent_calls = calloc(1, sizeof(recent_calls)))) {
        recent_call *it = take_slot(comm->recent_calls, hash_of(key));
        plan->uses++;
        release_plan(it->plan);
        memcpy(it->words, key->words, sizeof it->words);
        it->shape = comm->shape;
        it->plan = plan;
        it->checked = *checked;
        it->arguments = *arguments;
    }
}

void forget_recent_calls(recent_calls *calls) {
    for (int i = 0; calls && i < SLOTS; i++) {
        release_plan(calls->slots[i].plan);
    }
    free(calls);
}
