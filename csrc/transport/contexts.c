#include "contexts.h"

#include <stdlib.h>

#include "comm.h"
#include "control.h"
#include "lock.h"

enum { LANE_BITS = 2, INTRODUCTION_TAG = 0 };
_Static_assert(HCCL_MAX_LANES == 1 << LANE_BITS, "a tag has room for the lane");

typedef struct introduction {
    uint64_t key;
    int32_t rank, context;
    struct introduction *next;
} introduction;

/* How many bits the tags of this context leave to the hash. */
static int hash_bits(const hccl_fabric *fabric, int context) {
    int prefix = 1 + (context < SHORT_CONTEXTS ? SHORT_CONTEXT_BITS : fabric->long_context_bits);
    return fabric->tag_bits - prefix - LANE_BITS;
}

int call_tag(const hccl_fabric *fabric, int context, uint32_t call_hash, int lane) {
    int bits = hash_bits(fabric, context);
    int prefix = context < SHORT_CONTEXTS
                     ? context
                     : 1 << fabric->long_context_bits | (context - SHORT_CONTEXTS);
    return (prefix << bits | (call_hash & ((1u << bits) - 1))) << LANE_BITS | lane;
}

static int free_context(hccl_fabric *fabric) {
    for (int context = 1; context < SHORT_CONTEXTS; context++) {
        if (fabric->contexts[context] == CONTEXT_FREE) {
            return context;
        }
    }
    for (int count = 1 << fabric->long_context_bits, tried = 0; tried < count; tried++) {
        fabric->last_context = (fabric->last_context + 1) % count;
        if (fabric->contexts[SHORT_CONTEXTS + fabric->last_context] == CONTEXT_FREE) {
            return SHORT_CONTEXTS + fabric->last_context;
        }
    }
    return 0;
}

static int own_context(hccl_comm *comm) {
    if (!comm->context && (comm->context = free_context(comm->settings.fabric))) {
        comm->settings.fabric->contexts[comm->context] = CONTEXT_TAKEN;
    }
    return comm->context;
}

void release_context(hccl_comm *comm) {
    hccl_fabric *fabric = comm->settings.fabric;
    if (fabric->contexts[comm->context] == CONTEXT_TAKEN) {
        fabric->contexts[comm->context] = CONTEXT_FREE;
    }
}

p2p_peer *p2p_peer_of(hccl_comm *comm, int rank) {
    if (!comm->p2p_peers && !(comm->p2p_peers = calloc(comm->settings.size, sizeof(p2p_peer)))) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
        return NULL;
    }
    return &comm->p2p_peers[rank];
}

bool introduce_to(hccl_comm *comm, int rank) {
    if (!own_context(comm)) {
        note_fault(comm, HCCL_NO_CONTEXT);
        return false;
    }
    introduction sent = {comm->journal.key, comm->settings.rank, comm->context, NULL};
    hccl_handle data = comm->settings.fabric->data;
    comm->p2p_peers[rank].knows_ours = true;
    if (!send_control_message(data, comm->settings.peers[rank].rank, INTRODUCTION_TAG, &sent,
                              sizeof sent)) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
        return false;
    }
    control_messages_are_delivered();
    return true;
}

void read_introductions(hccl_comm *comm) {
    hccl_fabric *fabric = comm->settings.fabric;
    for (;;) {
        void *arrived;
        int error;
        UNLOCKED(comm, error = mpi_take(INTRODUCTION_TAG, fabric->data, &arrived));
        if (!mpi_succeeded(comm, error) || !arrived) {
            break;
        }
        ((introduction *)arrived)->next = fabric->introductions;
        fabric->introductions = arrived;
    }
    for (introduction **link = &fabric->introductions, *each; (each = *link);) {
        if (each->key == comm->journal.key) {
            comm->p2p_peers[each->rank].context = each->context;
            *link = each->next;
            free(each);
        } else {
            link = &each->next;
        }
    }
}

int hccl_comm_context(hccl_comm *comm) {
    engine_lock();
    int context = own_context(comm);
    engine_unlock();
    return context;
}

bool hccl_set_contexts(hccl_comm *comm, const int *contexts) {
    engine_lock();
    p2p_peer *peers = p2p_peer_of(comm, 0);
    for (int rank = 0; peers && rank < comm->settings.size; rank++) {
        peers[rank].context = contexts[rank];
        peers[rank].knows_ours = true;
    }
    engine_unlock();
    return peers;
}

void hccl_retire_context(uint64_t key) {
    engine_lock();
    const hccl_comm *comm = freed_comm(key);
    if (comm) {
        comm->settings.fabric->contexts[comm->context] = CONTEXT_RETIRED;
    }
    engine_unlock();
}
