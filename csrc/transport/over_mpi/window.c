#include "transport/over_mpi/window.h"

#include "transport/over_mpi/notes.h"

_Static_assert(WINDOW_MESSAGES < HCCL_JOURNAL_LENGTH, "a mismatch is explained by the journal");

/* An MPI may send even a long message without asking its receiver, which must then copy it out of
   MPI's buffers. UCX does over TCP. From here on, that copy costs more than the question. */
enum { ALWAYS_SYNCHRONOUS_BYTES = 384 << 10 };

static bool fits(const p2p_peer *peer, size_t bytes) {
    return peer->sent.messages - peer->confirmed.messages < WINDOW_MESSAGES &&
           peer->sent.bytes + bytes - peer->confirmed.bytes <= WINDOW_BYTES;
}

bool window_has_room(hccl_comm *comm, p2p_peer *peer, size_t bytes) {
    uint64_t sent = peer->sent.messages;
    if (sent && sent % RECEIPT_INTERVAL == 0) {
        read_notes(comm);
    }
    /* A probe may only bring a receipt in, and leave it to the next one to find it. */
    for (int i = 0; i < 3 && bytes <= SMALL_MESSAGE_BYTES && !fits(peer, bytes); i++) {
        read_notes(comm);
    }
    return fits(peer, bytes);
}

static void keep_tag(hccl_comm *comm, p2p_peer *peer, int tag) {
    uint64_t count = peer->sent.messages;
    if (count < KEPT_TAGS && !(count & (count - 1))) {
        int *grown = realloc(peer->tags, larger(1, 2 * count) * sizeof *grown);
        if (!grown) {
            note_fault(comm, HCCL_OUT_OF_MEMORY);
            return;
        }
        peer->tags = grown;
    }
    peer->tags[peer->sent.messages++ % KEPT_TAGS] = tag;
}

bool count_send(hccl_comm *comm, p2p_peer *peer, int tag, size_t bytes) {
    bool synchronous = !window_has_room(comm, peer, bytes) || bytes >= ALWAYS_SYNCHRONOUS_BYTES;
    keep_tag(comm, peer, tag);
    peer->sent.bytes += bytes;
    if (synchronous) {
        peer->confirmed = peer->sent;
    }
    return synchronous;
}

void count_receive(hccl_comm *comm, int rank, size_t bytes) {
    p2p_count *received = &p2p_comm(comm)->peers[rank].received;
    received->bytes += bytes;
    if (++received->messages % RECEIPT_INTERVAL == 0) {
        send_note(comm, rank, &(p2p_note){.kind = NOTE_RECEIPT, .received = *received}, 0, NULL);
    }
}
