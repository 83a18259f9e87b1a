#include "transport/over_mpi/contexts.h"

#include "state/registry.h"
#include "transport/over_mpi/notes.h"

enum { LANE_BITS = 2 };
_Static_assert(HCCL_MAX_LANES == 1 << LANE_BITS, "a tag has room for the lane");

enum { CONTEXT_FREE, CONTEXT_TAKEN, CONTEXT_RETIRED };

/* A tag starts with the context's tier, as 0, 10 or 11, and then has the context. So the first
   contexts leave more bits to the hash. The last tier ends where `traffic_tag` would leave the
   tags of context 0. */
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
    int all = 1 << context_bits(fabric, CONTEXT_TIERS - 1);
    if (!own->contexts && !(own->contexts = calloc(all, 1))) {
        return 0;
    }
    for (int tier = 0, first = 1; first < all; first = 1 << context_bits(fabric, tier++)) {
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

static void mark_context(const hccl_fabric *fabric, int context, int state) {
    uint8_t *contexts = p2p_fabric(fabric)->contexts;
    if (context && contexts[context] != CONTEXT_RETIRED) {
        contexts[context] = state;
    }
}

static int own_context(hccl_comm *comm) {
    if (!p2p_comm(comm)->context) {
        p2p_comm(comm)->context = free_context(comm->settings.fabric);
        mark_context(comm->settings.fabric, context_of(comm), CONTEXT_TAKEN);
    }
    return p2p_comm(comm)->context;
}

void release_context(hccl_comm *comm) {
    mark_context(comm->settings.fabric, context_of(comm), CONTEXT_FREE);
}

bool awaits_context(const hccl_comm *comm, int rank) {
    const p2p_peer *peers = p2p_comm(comm)->peers;
    return peers && peers[rank].needed_since && !peers[rank].context;
}

bool introduce_to(hccl_comm *comm, int rank) {
    if (!own_context(comm)) {
        note_fault(comm, HCCL_NO_CONTEXT);
        return false;
    }
    p2p_comm(comm)->peers[rank].knows_ours = true;
    p2p_note note = {.kind = NOTE_CONTEXT, .context = own_context(comm)};
    return send_note(comm, rank, &note, 0, NULL);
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
        peers[rank].knows_ours = peers[rank].uses_tags[false] = peers[rank].uses_tags[true] = true;
    }
    engine_unlock();
    return peers;
}

void hccl_retire_context(uint64_t key) {
    engine_lock();
    const comm_remains *remains = freed_comm(key);
    if (remains) {
        mark_context(remains->fabric, remains->context, CONTEXT_RETIRED);
    }
    engine_unlock();
}
