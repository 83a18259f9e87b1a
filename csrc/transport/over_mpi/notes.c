#include "transport/over_mpi/notes.h"

#include "mpi/outbox.h"
#include "state/registry.h"

bool send_note(hccl_comm *comm, int rank, p2p_note *note, size_t bytes, const void *sender) {
    note->next = NULL;
    note->key = comm->journal.key;
    note->rank = comm->settings.rank;
    p2p_comm(comm)->peers[rank].has_had_traffic = true;
    bool sent = outbox_send(comm->settings.fabric->data, comm->settings.peers[rank].rank, NOTE_TAG,
                            note, sizeof *note + bytes, note->kind == NOTE_STALE_TAGS, sender);
    if (!sent) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
    }
    if (!sender) {
        outbox_has_delivered(NULL); /* No one else may free the copies. */
    }
    return sent;
}

/* The lock is kept, or two threads could change the order of the notes. */
void collect_notes(hccl_fabric *fabric) {
    for (void *arrived; !mpi_take(MPI_ANY, NOTE_TAG, fabric->data, &arrived, NULL) && arrived;) {
        p2p_note **end = &p2p_fabric(fabric)->notes;
        while (*end) {
            end = &(*end)->next;
        }
        *end = arrived;
    }
}

p2p_note **find_note(const hccl_comm *comm, p2p_note_kind kind, int rank) {
    for (p2p_note **link = &p2p_fabric(comm->settings.fabric)->notes, *note; (note = *link);
         link = &note->next) {
        if (note->key == comm->journal.key && note->kind == (int)kind &&
            (rank < 0 || note->rank == rank)) {
            return link;
        }
    }
    return NULL;
}

void drop_note(p2p_note **link) {
    p2p_note *note = *link;
    *link = note->next;
    free(note);
}

void read_notes(hccl_comm *comm) {
    collect_notes(comm->settings.fabric);
    for (p2p_note **link = &p2p_fabric(comm->settings.fabric)->notes, *note; (note = *link);) {
        if (note->key != comm->journal.key || note->kind > NOTE_RECEIPT) {
            link = &note->next;
            continue;
        }
        p2p_peer *peer = &p2p_comm(comm)->peers[note->rank];
        if (note->kind == NOTE_CONTEXT) {
            peer->context = note->context;
        } else if (note->received.messages > peer->confirmed.messages) {
            peer->confirmed = note->received;
        }
        drop_note(link);
    }
}

void drop_notes(const hccl_comm *comm) {
    for (p2p_note **link = &p2p_fabric(comm->settings.fabric)->notes; *link;) {
        if ((*link)->key == comm->journal.key || freed_comm((*link)->key)) {
            drop_note(link);
        } else {
            link = &(*link)->next;
        }
    }
}
