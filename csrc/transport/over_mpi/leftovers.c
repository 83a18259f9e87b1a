#include "transport/over_mpi/leftovers.h"

#include <string.h>

#include "mpi/outbox.h"
#include "transport/over_mpi/contexts.h"
#include "transport/over_mpi/notes.h"
#include "transport/over_mpi/window.h"

/* So that MPI sends a note whole, and its receiver never waits for the rest. */
enum { TAGS_IN_A_NOTE = 256 };

void adopt_orphan(hccl_comm *comm, p2p_orphan orphan) {
    p2p_comm_state *own = p2p_comm(comm);
    p2p_orphan *grown = realloc(own->orphans, (own->orphan_count + 1) * sizeof *grown);
    if (grown) {
        own->orphans = grown;
        grown[own->orphan_count++] = orphan;
    }
}

bool test_orphans(hccl_comm *comm) {
    p2p_comm_state *own = p2p_comm(comm);
    comm->status.receives_linger = false;
    for (int i = own->orphan_count - 1; i >= 0; i--) {
        bool done;
        mpi_test(&own->orphans[i].request, &done);
        if (done) {
            free(own->orphans[i].copy);
            own->orphans[i] = own->orphans[--own->orphan_count];
        } else {
            comm->status.receives_linger |= own->orphans[i].writes_to_caller;
        }
    }
    return !own->orphan_count && outbox_has_delivered(comm);
}

/* The notes arrive after the messages, and are synchronous, so that resume() can wait for them. */
static void tell_stale_tags(hccl_comm *comm, int rank, p2p_peer *peer) {
    _Alignas(p2p_note) char room[sizeof(p2p_note) + TAGS_IN_A_NOTE * sizeof(int)];
    p2p_note *note = memset(room, 0, sizeof(p2p_note));
    note->kind = NOTE_STALE_TAGS;
    int told = 0, count = smaller(peer->tag_count, KEPT_TAGS);
    do {
        size_t bytes = (note->tag_count = smaller(count - told, TAGS_IN_A_NOTE)) * sizeof(int);
        if (bytes) {
            memcpy(note->data, peer->tags + told, bytes);
        }
        send_note(comm, rank, note, bytes, comm);
    } while ((told += note->tag_count) < count);
    peer->has_had_traffic = false;
}

static void discard(hccl_comm *comm, int rank, int tag) {
    int source = comm->settings.peers[rank].rank;
    hccl_handle data = comm->settings.fabric->data;
    p2p_orphan taken = {0};
    while (tag != NOTE_TAG && !mpi_take(source, tag, data, &taken.copy, &taken.request) &&
           taken.copy) {
        adopt_orphan(comm, taken);
    }
}

void discard_stale_messages(hccl_comm *comm) {
    p2p_comm_state *own = p2p_comm(comm);
    for (int rank = 0; own->peers && rank < comm->settings.size; rank++) {
        if (own->peers[rank].has_had_traffic) {
            tell_stale_tags(comm, rank, &own->peers[rank]);
        }
    }
    collect_notes(comm->settings.fabric);
    for (p2p_note **link; (link = find_note(comm, NOTE_STALE_TAGS, -1)); drop_note(link)) {
        for (int i = 0; i < (*link)->tag_count; i++) {
            discard(comm, (*link)->rank, ((const int *)(*link)->data)[i]);
        }
        for (int kind = HCCL_BATCH_UPWARD; own->context && kind <= HCCL_BATCH_DOWNWARD; kind++) {
            discard(comm, (*link)->rank, traffic_tag(own->context, kind));
        }
    }
    test_orphans(comm);
}
