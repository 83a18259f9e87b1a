#include "transport/over_mpi/contexts.h"

#include <stdlib.h>

#include "mpi/outbox.h"
#include "state/registry.h"

enum { LANE_BITS = 2, INTRODUCTION_TAG = 0 };
_Static_assert(HCCL_MAX_LANES == 1 << LANE_BITS, "a tag has room for the lane");

typedef struct introduction {
    uint64_t key;
    int32_t rank, context;
    struct introduction *next;
} introduction;

enum { CONTEXT_FREE, CONTEXT_TAKEN, CONTEXT_RETIRED };

TRANSPORT_STATE(p2p_fabric, P2P_TRANSPORT, hccl_fabric, {
    uint8_t *contexts; /* Made on first use. */
    int last_context;
    introduction *introductions; /* That no communicator has asked for yet. */
})

static int long_context_bits(const hccl_fabric *fabric) {
    return smaller(MOST_LONG_CONTEXT_BITS, fabric->tag_bits - 8);
}

int call_tag(const hccl_fabric *fabric, int context, uint32_t call_hash, int lane) {
    bool is_short = context < SHORT_CONTEXTS;
    int context_bits = is_short ? SHORT_CONTEXT_BITS : long_context_bits(fabric);
    int bits = fabric->tag_bits - 1 - context_bits - LANE_BITS;
    int prefix = is_short ? context : 1 << context_bits | (context - SHORT_CONTEXTS);
    return (prefix << bits | (call_hash & ((1u << bits) - 1))) << LANE_BITS | lane;
}

static int free_context(const hccl_fabric *fabric) {
    p2p_fabric_state *own = p2p_fabric(fabric);
    int count = 1 << long_context_bits(fabric);
    if (!own->contexts && !(own->contexts = calloc(SHORT_CONTEXTS + count, 1))) {
        return 0;
    }
    for (int context = 1; context < SHORT_CONTEXTS; context++) {
        if (own->contexts[context] == CONTEXT_FREE) {
            return context;
        }
    }
    for (int tried = 0; tried < count; tried++) {
        own->last_context = (own->last_context + 1) % count;
        if (own->contexts[SHORT_CONTEXTS + own->last_context] == CONTEXT_FREE) {
            return SHORT_CONTEXTS + own->last_context;
        }
    }
    return 0;
}

static void mark_context(const hccl_comm *comm, int state) {
    uint8_t *contexts = p2p_fabric(comm->settings.fabric)->contexts;
    int context = p2p_comm(comm)->context;
    if (context && contexts[context] != CONTEXT_RETIRED) {
        contexts[context] = state;
    }
}

static int own_context(hccl_comm *comm) {
    if (!p2p_comm(comm)->context) {
        p2p_comm(comm)->context = free_context(comm->settings.fabric);
        mark_context(comm, CONTEXT_TAKEN);
    }
    return p2p_comm(comm)->context;
}

void release_context(hccl_comm *comm) { mark_context(comm, CONTEXT_FREE); }

bool awaits_context(const hccl_comm *comm, int rank) {
    const p2p_peer *peers = p2p_comm(comm)->peers;
    return peers && peers[rank].is_needed && !peers[rank].context;
}

p2p_peer *p2p_peer_of(hccl_comm *comm, int rank) {
    p2p_comm_state *own = p2p_comm(comm);
    if (!own->peers && !(own->peers = calloc(comm->settings.size, sizeof(p2p_peer)))) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
        return NULL;
    }
    return &own->peers[rank];
}

bool introduce_to(hccl_comm *comm, int rank) {
    if (!own_context(comm)) {
        note_fault(comm, HCCL_NO_CONTEXT);
        return false;
    }
    introduction sent = {comm->journal.key, comm->settings.rank, p2p_comm(comm)->context, NULL};
    hccl_handle data = comm->settings.fabric->data;
    p2p_comm(comm)->peers[rank].knows_ours = true;
    if (!outbox_send(data, comm->settings.peers[rank].rank, INTRODUCTION_TAG, &sent, sizeof sent)) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
        return false;
    }
    outbox_is_delivered();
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
        ((introduction *)arrived)->next = p2p_fabric(fabric)->introductions;
        p2p_fabric(fabric)->introductions = arrived;
    }
    for (introduction **link = &p2p_fabric(fabric)->introductions, *each; (each = *link);) {
        if (each->key == comm->journal.key) {
            p2p_comm(comm)->peers[each->rank].context = each->context;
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
        mark_context(comm, CONTEXT_RETIRED);
    }
    engine_unlock();
}
