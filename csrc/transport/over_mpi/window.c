#include "transport/over_mpi/window.h"

#include "transport/over_mpi/notes.h"

_Static_assert(WINDOW_MESSAGES < HCCL_JOURNAL_LENGTH, "a mismatch is explained by the journal");

/* An MPI may send even a long message without asking its receiver, which must then copy it out of
   MPI's buffers. UCX does over TCP. From here on, that copy costs more than the question. */
enum { ALWAYS_SYNCHRONOUS_BYTES = 384 << 10 };

/* Small messages are limited by their number alone, and long ones wait for their receiver. */
static p2p_count with_message(p2p_count count, size_t bytes) {
    bool takes_room = bytes > SMALL_MESSAGE_BYTES && bytes < ALWAYS_SYNCHRONOUS_BYTES;
    return (p2p_count){count.messages + 1, count.bytes + (takes_room ? bytes : 0)};
}

/* Returns whether a receipt is due after this message. */
static bool add_message(p2p_count *count, size_t bytes) {
    uint64_t receipts = count->bytes / RECEIPT_BYTES;
    *count = with_message(*count, bytes);
    return count->messages % RECEIPT_INTERVAL == 0 || count->bytes / RECEIPT_BYTES != receipts;
}

static bool fits(const p2p_peer *peer, size_t bytes) {
    p2p_count sent = with_message(peer->sent, bytes);
    return sent.messages - peer->confirmed.messages <= WINDOW_MESSAGES &&
           sent.bytes - peer->confirmed.bytes <= WINDOW_BYTES;
}

bool window_has_room(hccl_comm *comm, p2p_peer *peer, size_t bytes) {
    /* A probe may only bring a receipt in, and leave it to the next one to find it. */
    for (int i = 0; i < 3 && !fits(peer, bytes); i++) {
        read_notes(comm);
    }
    return fits(peer, bytes);
}

/* Each lane of a call keeps to one tag. Noting it for each slice would push out the tag of a lane
   that has stalled. */
static void keep_tag(hccl_comm *comm, p2p_peer *peer, int tag) {
    uint64_t count = peer->tag_count;
    for (uint64_t back = 1; back <= count && back <= HCCL_MAX_LANES; back++) {
        if (peer->tags[(count - back) % KEPT_TAGS] == tag) {
            return;
        }
    }
    if (count < KEPT_TAGS && !(count & (count - 1))) {
        int *grown = realloc(peer->tags, larger(1, 2 * count) * sizeof *grown);
        if (!grown) {
            note_fault(comm, HCCL_OUT_OF_MEMORY);
            return;
        }
        peer->tags = grown;
    }
    peer->tags[peer->tag_count++ % KEPT_TAGS] = tag;
}

bool count_send(hccl_comm *comm, p2p_peer *peer, int tag, size_t bytes) {
    bool synchronous = bytes >= ALWAYS_SYNCHRONOUS_BYTES || !window_has_room(comm, peer, bytes);
    keep_tag(comm, peer, tag);
    if (add_message(&peer->sent, bytes)) {
        read_notes(comm); /* Or the receipts would pile up in MPI. */
    }
    return synchronous;
}

void count_receive(hccl_comm *comm, int rank, size_t bytes) {
    p2p_count *received = &p2p_comm(comm)->peers[rank].received;
    if (add_message(received, bytes)) {
        send_note(comm, rank, &(p2p_note){.kind = NOTE_RECEIPT, .received = *received}, 0, NULL);
    }
}
