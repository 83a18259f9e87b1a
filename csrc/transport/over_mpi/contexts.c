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

/* A tag starts with the context's tier, as 0, 10 or 11, and then has the context. So the first
   contexts leave more bits to the hash. */
enum { TIERS = 3 };

enum { CONTEXT_FREE, CONTEXT_TAKEN, CONTEXT_RETIRED };

TRANSPORT_STATE(p2p_fabric, P2P_TRANSPORT, hccl_fabric, {
    uint8_t *contexts; /* Made on first use. */
    int last_taken[TIERS];
    introduction *introductions; /* That no communicator has asked for yet. */
})

/* The last tier ends where `traffic_tag` would leave the tags of context 0. */
static int context_bits(const hccl_fabric *fabric, int tier) {
    int most = fabric->tag_bits - 4 - HCCL_TRAFFIC_BITS;
    return tier == 0 ? 3 : tier == 1 ? smaller(11, most - 3) : smaller(22, most);
}

int call_tag(const hccl_fabric *fabric, int context, uint32_t call_hash, int lane) {
    int tier = context >> context_bits(fabric, 0) ? context >> context_bits(fabric, 1) ? 2 : 1 : 0;
    int width = context_bits(fabric, tier);
    int prefix = tier ? (1 + tier) << width | context : context;
    int bits = fabric->tag_bits - (tier ? 2 : 1) - width - LANE_BITS;
    return (prefix << bits | (call_hash & ((1u << bits) - 1))) << LANE_BITS | lane;
}

/* Each tier is gone through in a circle, so that a context rests for long before it is reused. */
static int free_context(const hccl_fabric *fabric) {
    p2p_fabric_state *own = p2p_fabric(fabric);
    if (!own->contexts && !(own->contexts = calloc(1 << context_bits(fabric, TIERS - 1), 1))) {
        return 0;
    }
    for (int tier = 0, first = 1; tier < TIERS; first = 1 << context_bits(fabric, tier++)) {
        int count = (1 << context_bits(fabric, tier)) - first, *last = &own->last_taken[tier];
        for (int tried = 0; tried < count; tried++) {
            *last = *last + 1 < count ? *last + 1 : 0;
            if (own->contexts[first + *last] == CONTEXT_FREE) {
                return first + *last;
            }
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
