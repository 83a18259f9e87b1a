#include "mpi/outbox.h"
#include "state/chunks.h"
#include "state/workspace.h"
#include "transport/over_mpi/contexts.h"
#include "transport/over_mpi/leftovers.h"
#include "transport/over_mpi/notes.h"
#include "transport/over_mpi/window.h"

TRANSPORT_STATE(p2p_lane, P2P_TRANSPORT, hccl_lane, {
    int packing_rooms[2]; /* Those in use, by whether they are for sends. */
})

TRANSPORT_STATE(p2p_transfer, P2P_TRANSPORT, hccl_transfer, {
    bool has_request; /* MPI is moving its data, as a message of its own. */
    bool has_packing_room, is_note, is_synchronous;
    hccl_handle request;
    hccl_workspace *copy;      /* What MPI has in place of the caller's memory, or NULL. */
    struct p2p_header *header; /* Until it has been tested. */
})

/* How long a send waits for packing room before it goes over the limit. */
static const int64_t LONGEST_WAIT_FOR_ROOM = SECOND;

static int tag_of(const hccl_lane *lane, const hccl_transfer *transfer) {
    const p2p_comm_state *own = p2p_comm(lane->comm);
    int context = transfer->sending ? own->peers[transfer->message->peer].context : own->context;
    return is_transfer(lane->run)
               ? traffic_tag(context, lane->run->traffic)
               : call_tag(lane->comm->settings.fabric, context, transfer->call_hash, lane->number);
}

/* ---- Packing room ---- */

/* MPI takes a chunk with gaps as a copy. Other ranks may have no gaps, so the plan has no room for
   it: sends and receives each take turns in half of what the scratch leaves of buffer_size. */

static int allowed_rooms(const hccl_run *run) {
    int64_t left = run->comm->settings.buffer_size - run->scratch_bytes;
    return larger(1, smaller(left / run->lane_count / 2 / (int64_t)run->slot_bytes, INT32_MAX));
}

/* A room is held until the peer is in this round, which in a user's schedule may need the very
   send that waits. So a send does not wait for good. */
static bool has_room_to_send(hccl_lane *lane) {
    if (p2p_lane(lane)->packing_rooms[true] >= allowed_rooms(lane->run)) {
        if (!lane->short_of_room_since) {
            lane->short_of_room_since = now_ns();
        }
        if (now_ns() - lane->short_of_room_since < LONGEST_WAIT_FOR_ROOM) {
            return false;
        }
    }
    lane->short_of_room_since = 0;
    return true;
}

/* The last room is for a message that has been sent, so it always comes free. */
static bool has_room_to_receive(hccl_lane *lane, const hccl_transfer *transfer) {
    const hccl_comm *comm = lane->comm;
    int left = allowed_rooms(lane->run) - p2p_lane(lane)->packing_rooms[false];
    bool was_sent = false;
    if (left == 1) {
        int rank = comm->settings.peers[transfer->message->peer].rank;
        int tag = tag_of(lane, transfer);
        UNLOCKED(lane->comm, mpi_iprobe(rank, tag, comm->settings.fabric->data, &was_sent));
    }
    return left > 1 || was_sent;
}

static void count_room(hccl_lane *lane, hccl_transfer *transfer) {
    const hccl_run *run = lane->run;
    transfer->is_urgent = p2p_transfer(transfer)->has_packing_room = true;
    p2p_lane(lane)->packing_rooms[transfer->sending]++;
    size_t bytes = run->scratch_bytes;
    for (const hccl_lane *each = run->lanes; each < run->lanes + run->lane_count; each++) {
        const int *rooms = p2p_lane(each)->packing_rooms;
        bytes += (rooms[false] + rooms[true]) * run->slot_bytes;
    }
    note_scratch(lane->comm, bytes);
}

/* ---- Headers ---- */

/* A tag has room for only some bits of the call's hash. So each message of the first slice has a
   header with all of them: small data follows in the same message, and other data in the next. */
typedef struct p2p_header {
    hccl_handle request; /* The message is what follows this. */
    hccl_envelope envelope;
    char data[];
} p2p_header;

/* A second packet on a network costs more than copying a whole chunk does. */
static size_t most_bytes_with_header(const hccl_lane *lane, const hccl_transfer *transfer) {
    bool is_remote = lane->comm->settings.peers[transfer->message->peer].is_remote;
    return is_remote ? HCCL_TCP_CHUNK_BYTES : MOST_BYTES_WITH_HEADER;
}

/* Not if a descriptor in shared memory has said the same already. */
static bool has_envelope(const hccl_lane *lane, const hccl_transfer *transfer) {
    return !lane->offset && !is_transfer(lane->run) && !transfer->was_matched;
}

static bool needs_header(const hccl_lane *lane, const hccl_transfer *transfer) {
    return has_envelope(lane, transfer) &&
           (lane->comm->settings.checks_signatures || tells_length(lane));
}

static bool travels_with_header(const hccl_lane *lane, const hccl_transfer *transfer) {
    return needs_header(lane, transfer) &&
           transfer->bytes <= most_bytes_with_header(lane, transfer);
}

/* ---- The first messages between two ranks ---- */

static bool knows_context(hccl_comm *comm, p2p_peer *peer) {
    if (!peer->context) {
        peer->needed_since = peer->needed_since ?: now_ns();
        read_notes(comm);
    }
    return peer->context;
}

/* Small ones go as notes, so that their sender need not wait to learn the receiver's context. Once
   it has, a last note says that tags follow. */
static bool send_as_note(hccl_lane *lane, hccl_transfer *transfer, p2p_peer *peer) {
    hccl_comm *comm = lane->comm;
    bool is_small = transfer->bytes <= SMALL_MESSAGE_BYTES;
    if (!knows_context(comm, peer) &&
        !(is_small && now_ns() - peer->needed_since >= PATIENCE_WITH_RECEIVER &&
          window_has_room(comm, peer, transfer->bytes))) {
        return false;
    }
    _Alignas(p2p_note) char room[sizeof(p2p_note) + SMALL_MESSAGE_BYTES];
    p2p_note *note = memset(room, 0, sizeof(p2p_note));
    note->kind = NOTE_MESSAGE;
    note->envelope = envelope_of(lane, transfer);
    note->tags_follow = peer->uses_tags[true] = peer->context;
    if (!(note->has_data = is_small)) {
        return send_note(comm, transfer->message->peer, note, 0, NULL);
    }
    gather_chunks(lane, transfer, note->data);
    count_send(comm, peer, NOTE_TAG, transfer->bytes);
    p2p_transfer(transfer)->is_note = true;
    transfer->state = TRANSFER_IN_FLIGHT;
    return send_note(comm, transfer->message->peer, note, transfer->bytes, transfer);
}

static bool receive_as_note(hccl_lane *lane, hccl_transfer *transfer, p2p_peer *peer) {
    hccl_comm *comm = lane->comm;
    int rank = transfer->message->peer;
    collect_notes(comm->settings.fabric);
    p2p_note **link = find_note(comm, NOTE_MESSAGE, rank);
    if (!link || ((*link)->has_data && !accept_envelope(lane, transfer, (*link)->envelope))) {
        return false;
    }
    if ((*link)->has_data) {
        scatter_chunks(lane, transfer, (*link)->data);
        transfer->state = TRANSFER_DONE;
    }
    peer->uses_tags[false] = (*link)->tags_follow;
    drop_note(link);
    if (transfer->state == TRANSFER_DONE) {
        count_receive(comm, rank, transfer->bytes);
    }
    return true;
}

/* ---- Messages ---- */

static bool is_callers_memory(const hccl_lane *lane, const hccl_transfer *transfer) {
    const hccl_workspace *workspace = lane->run->workspace;
    uintptr_t offset = (uintptr_t)transfer->address - (uintptr_t)workspace->room;
    return transfer->contiguous && transfer->bytes && offset >= workspace->bytes;
}

/* The memory that MPI reads or writes. Returns false without memory. */
static bool find_memory(hccl_lane *lane, hccl_transfer *transfer, char **memory) {
    bool is_shielded = lane->comm->settings.copies_buffers && is_callers_memory(lane, transfer);
    if (has_contiguous_home(transfer) && !is_shielded) {
        *memory = contiguous_home(lane, transfer);
        return true;
    }
    /* Leased, because malloc gives large blocks back, and every call would fault them in again. */
    hccl_workspace *copy = p2p_transfer(transfer)->copy = workspace_lease(transfer->bytes);
    if (!copy) {
        note_fault(lane->comm, HCCL_OUT_OF_MEMORY);
        return false;
    }
    if (!is_shielded) {
        count_room(lane, transfer);
    }
    *memory = copy->room;
    return true;
}

static bool start_in_mpi(hccl_lane *lane, const hccl_transfer *transfer, void *memory, size_t bytes,
                         bool synchronous, hccl_handle *request) {
    hccl_comm *comm = lane->comm;
    int rank = comm->settings.peers[transfer->message->peer].rank, error;
    int tag = tag_of(lane, transfer);
    hccl_handle data = comm->settings.fabric->data;
    UNLOCKED(comm, error = transfer->sending
                               ? mpi_isend(memory, bytes, rank, tag, data, synchronous, request)
                               : mpi_irecv(memory, bytes, rank, tag, data, request));
    return mpi_succeeded(comm, error);
}

/* The receiver has room for any header, so a wrong one is never a truncation. */
static size_t room_in_header(const hccl_lane *lane, const hccl_transfer *transfer) {
    if (!transfer->sending) {
        return most_bytes_with_header(lane, transfer);
    }
    return travels_with_header(lane, transfer) ? transfer->bytes : 0;
}

static bool start_header(hccl_lane *lane, hccl_transfer *transfer, bool synchronous) {
    size_t room = room_in_header(lane, transfer), bytes = sizeof(p2p_header) + room;
    p2p_header *header = p2p_transfer(transfer)->header = malloc(bytes);
    if (!header) {
        note_fault(lane->comm, HCCL_OUT_OF_MEMORY);
        return false;
    }
    if (transfer->sending) {
        header->envelope = envelope_of(lane, transfer);
        if (room) {
            gather_chunks(lane, transfer, header->data);
        }
    }
    if (!start_in_mpi(lane, transfer, &header->envelope, bytes - sizeof header->request,
                      synchronous, &header->request)) {
        free(header);
        p2p_transfer(transfer)->header = NULL;
    }
    return p2p_transfer(transfer)->header;
}

static bool start_data(hccl_lane *lane, hccl_transfer *transfer, bool synchronous) {
    char *memory;
    if (!find_memory(lane, transfer, &memory)) {
        return false;
    }
    if (transfer->sending && (!transfer->contiguous || p2p_transfer(transfer)->copy)) {
        UNLOCKED_COPY(lane->comm, transfer->bytes, gather_chunks(lane, transfer, memory));
    }
    p2p_transfer_state *own = p2p_transfer(transfer);
    return own->has_request =
               start_in_mpi(lane, transfer, memory, transfer->bytes, synchronous, &own->request);
}

static bool start_with_tag(hccl_lane *lane, hccl_transfer *transfer, p2p_peer *peer) {
    hccl_comm *comm = lane->comm;
    bool has_header = needs_header(lane, transfer), sending = transfer->sending;
    bool has_data = !travels_with_header(lane, transfer);
    if (has_data && has_header && !sending && tells_length(lane)) {
        has_data = false; /* Only the header can say whether any follows. */
        transfer->is_urgent = true;
    }
    if ((sending && !knows_context(comm, peer)) ||
        (has_data && !has_contiguous_home(transfer) &&
         !(sending ? has_room_to_send(lane) : has_room_to_receive(lane, transfer)))) {
        return false;
    }
    peer->has_had_traffic |= sending;
    bool synchronous = sending && !is_transfer(lane->run) &&
                       count_send(comm, peer, tag_of(lane, transfer), transfer->bytes);
    p2p_transfer(transfer)->is_synchronous = synchronous;
    if ((has_header && !start_header(lane, transfer, synchronous && !has_data)) ||
        (has_data && !start_data(lane, transfer, synchronous))) {
        return false;
    }
    transfer->state = TRANSFER_IN_FLIGHT;
    return true;
}

static bool start(hccl_lane *lane, hccl_transfer *transfer) {
    hccl_comm *comm = lane->comm;
    p2p_peer *peer = p2p_peer_of(comm, transfer->message->peer);
    if (!peer || is_stopped(comm) ||
        !(transfer->sending || peer->knows_ours || introduce_to(comm, transfer->message->peer))) {
        return false;
    }
    if (!peer->uses_tags[transfer->sending] && has_envelope(lane, transfer)) {
        bool moved = (transfer->sending ? send_as_note : receive_as_note)(lane, transfer, peer);
        if (!moved || transfer->state != TRANSFER_PENDING) {
            return moved;
        }
    }
    return start_with_tag(lane, transfer, peer);
}

/* A receive that is posted before its message comes saves MPI a copy. */
static void post(hccl_lane *lane, hccl_transfer *transfer) { start_in_turn(lane, transfer); }

static bool has_completed(hccl_comm *comm, hccl_handle *request) {
    bool done;
    int error;
    UNLOCKED(comm, error = mpi_test(request, &done));
    mpi_succeeded(comm, error);
    return done;
}

/* After a header of another call the lane stalls, and the watchdog finds out why. */
static bool test_header(hccl_lane *lane, hccl_transfer *transfer) {
    p2p_header *header = p2p_transfer(transfer)->header;
    if (!has_completed(lane->comm, &header->request)) {
        return false;
    }
    bool is_expected = !lane->comm->status.fault &&
                       (transfer->sending || accept_envelope(lane, transfer, header->envelope));
    if (!is_expected) {
        lane->phase = LANE_CORRUPTED;
    } else if (!transfer->sending && travels_with_header(lane, transfer)) {
        scatter_chunks(lane, transfer, header->data);
    } else if (!transfer->sending && tells_length(lane)) {
        transfer->was_matched = true;
        transfer->is_urgent = false;
        transfer->state = TRANSFER_PENDING;
    }
    free(header);
    p2p_transfer(transfer)->header = NULL;
    return is_expected && (transfer->state != TRANSFER_PENDING || start(lane, transfer));
}

static bool test(hccl_lane *lane, hccl_transfer *transfer) {
    p2p_transfer_state *own = p2p_transfer(transfer);
    if ((own->is_note && !outbox_has_delivered(transfer)) ||
        (own->header && !test_header(lane, transfer)) ||
        (own->has_request && !has_completed(lane->comm, &own->request))) {
        return false;
    }
    if (!transfer->sending && own->copy) {
        UNLOCKED_COPY(lane->comm, transfer->bytes, scatter_chunks(lane, transfer, own->copy->room));
    } else if (!transfer->sending && own->has_request && !transfer->contiguous) {
        UNLOCKED_COPY(lane->comm, transfer->bytes, settle_chunks(lane, transfer));
    }
    if (!transfer->sending && !is_transfer(lane->run)) {
        count_receive(lane->comm, transfer->message->peer, transfer->bytes);
    } else if (own->is_synchronous) {
        open_window(&p2p_comm(lane->comm)->peers[transfer->message->peer]);
    }
    transfer->state = TRANSFER_DONE;
    p2p_lane(lane)->packing_rooms[transfer->sending] -= own->has_packing_room;
    if (own->copy) {
        workspace_return(own->copy);
    }
    *own = (p2p_transfer_state){0};
    return true;
}

static void unblock(hccl_comm *comm, int rank, bool lacks_context) {
    p2p_peer *peer = lacks_context ? p2p_peer_of(comm, rank) : NULL;
    if (peer && !peer->knows_ours) {
        introduce_to(comm, rank);
    }
}

/* ---- Failure, and the end ---- */

/* Takes back a receive, and keeps what MPI has not finished. */
static void give_up(hccl_comm *comm, const hccl_transfer *transfer, p2p_orphan orphan) {
    if (!transfer->sending) {
        mpi_cancel(&orphan.request);
    }
    adopt_orphan(comm, orphan);
}

static void abandon(hccl_lane *lane) {
    for (int i = 0; i < transfer_count(lane); i++) {
        const hccl_transfer *transfer = &lane->transfers[i];
        const p2p_transfer_state *own = p2p_transfer(transfer);
        if (own->header) {
            give_up(lane->comm, transfer, (p2p_orphan){own->header->request, own->header, 0});
        }
        if (own->has_request) {
            bool writes = !transfer->sending && !own->copy && is_callers_memory(lane, transfer);
            give_up(lane->comm, transfer, (p2p_orphan){own->request, own->copy, writes});
        } else {
            free(own->copy);
        }
    }
}

/* The contexts stay. */
static void reset(hccl_comm *comm) {
    for (int rank = 0; p2p_comm(comm)->peers && rank < comm->settings.size; rank++) {
        p2p_peer *peer = &p2p_comm(comm)->peers[rank];
        peer->sent = peer->confirmed = peer->received = (p2p_count){0};
        free(peer->tags);
        peer->tags = NULL;
        peer->tag_count = 0;
    }
    drop_notes(comm);
}

static void close_comm(hccl_comm *comm) {
    reset(comm);
    release_context(comm);
    free(p2p_comm(comm)->orphans);
    free(p2p_comm(comm)->peers);
}

const hccl_transport p2p_transport = {
    .post = post,
    .start = start,
    .test = test,
    .abandon = abandon,
    .clean_up = discard_stale_messages,
    .drain = test_orphans,
    .unblock = unblock,
    .reset = reset,
    .close = close_comm,
    .tend = collect_notes,
};
