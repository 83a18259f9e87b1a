#include <stdlib.h>

#include "state/chunks.h"
#include "state/journal.h"
#include "transport/over_mpi/contexts.h"

TRANSPORT_STATE(p2p_lane, P2P_TRANSPORT, hccl_lane, {
    int packing_rooms[2]; /* Those in use, by whether they are for sends. */
})

TRANSPORT_STATE(p2p_transfer, P2P_TRANSPORT, hccl_transfer, {
    bool has_request; /* MPI is moving its data, as a message of its own. */
    hccl_handle request;
    char *copy;                /* What MPI has in place of the caller's memory, or NULL. */
    struct p2p_header *header; /* Until it has been tested. */
})

/* Now and then a send is synchronous: a handshake. A rank that only sends then stays within a send
   window of calls ahead of its receiver, which its journal still holds. The long window carries a
   stream of small calls over a time slice in which the receiver does not run. */
enum { SHORT_WINDOW = 100, LONG_WINDOW = 1000 };
_Static_assert(SHORT_WINDOW < (int)LENGTH_TABLES && LONG_WINDOW < HCCL_JOURNAL_LENGTH,
               "resume() finds stale messages by the journal");

/* The messages of the window take up the receiver's memory. */
enum { WINDOW_BYTES = 2 << 20 };

/* How long a send waits for packing room before it goes over the limit. */
static const int64_t LONGEST_WAIT_FOR_ROOM = SECOND;

static int tag_of(const hccl_lane *lane, const hccl_transfer *transfer) {
    const p2p_comm_state *own = p2p_comm(lane->comm);
    int context = transfer->sending ? own->peers[transfer->message->peer].context : own->context;
    return is_transfer(lane->run)
               ? traffic_tag(context, lane->run->traffic)
               : call_tag(lane->comm->settings.fabric, context, transfer->call_hash, lane->number);
}

/* ---- The send window ---- */

static int window_calls(const hccl_comm *comm) {
    return has_lengths(journal_collective(comm, comm->journal.started)) ? SHORT_WINDOW
                                                                        : LONG_WINDOW;
}

/* Adds a send of the running call to the window, and returns whether it is a handshake. */
static bool extend_window(hccl_comm *comm, p2p_peer *peer, size_t bytes) {
    send_window *window = &peer->window;
    uint64_t call = comm->journal.started, limit = call + window_calls(comm);
    if (!window->first_call_over || limit < window->first_call_over) {
        window->first_call_over = limit;
    }
    window->bytes += bytes;
    if (call < window->first_call_over && window->bytes <= WINDOW_BYTES) {
        return false;
    }
    *window = (send_window){.first_call_over = UINT64_MAX};
    return true;
}

typedef struct {
    int *tags, room, count;
} tag_list;

static void list_tags(tag_list *list, const hccl_comm *comm, int peer, uint32_t call_hash) {
    for (int lane = 0; lane < HCCL_MAX_LANES; lane++, list->count++) {
        if (list->count < list->room) {
            int context = p2p_comm(comm)->peers[peer].context;
            list->tags[list->count] = call_tag(comm->settings.fabric, context, call_hash, lane);
        }
    }
}

static void list_tags_of_call(tag_list *list, const hccl_comm *comm, int peer, uint64_t call) {
    int collective = journal_collective(comm, call);
    const length_table *table = journal_lengths(comm, call);
    if (!has_pair_counts(collective)) {
        list_tags(list, comm, peer, comm->journal.records[call % HCCL_JOURNAL_LENGTH].hash);
    } else if (table && !is_neighborhood(collective)) {
        list_tags(list, comm, peer, journal_pair_hash(comm, call, table->rows[peer], 0));
    } else {
        for (int i = 0, ordinal = 0; table && i < table->length; i++) {
            if (table->rows[i] == peer) {
                int64_t bytes = table->rows[table->length + i];
                list_tags(list, comm, peer, journal_pair_hash(comm, call, bytes, ordinal++));
            }
        }
    }
}

int hccl_comm_recent_tags(hccl_comm *comm, int peer, int *tags, int room) {
    tag_list list = {tags, room, 0};
    engine_lock();
    const p2p_peer *peers = p2p_comm(comm)->peers;
    uint64_t last = peers && peers[peer].window.first_call_over ? comm->journal.started : 0;
    for (uint64_t call = last; call > 0 && last - call < HCCL_JOURNAL_LENGTH; call--) {
        list_tags_of_call(&list, comm, peer, call);
    }
    engine_unlock();
    return list.count;
}

static void reset(hccl_comm *comm) {
    for (int rank = 0; p2p_comm(comm)->peers && rank < comm->settings.size; rank++) {
        p2p_comm(comm)->peers[rank].window = (send_window){0};
    }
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
    transfer->holds_room = true;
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
    uint32_t call_hash, dtype;
    char data[];
} p2p_header;

/* A second packet on a network costs more than copying a whole chunk does. */
static size_t most_bytes_with_header(const hccl_lane *lane, const hccl_transfer *transfer) {
    bool is_remote = lane->comm->settings.peers[transfer->message->peer].is_remote;
    return is_remote ? HCCL_TCP_CHUNK_BYTES : 2000;
}

/* A descriptor in shared memory has said the same already. */
static bool needs_header(const hccl_lane *lane, const hccl_transfer *transfer) {
    return !lane->offset && !is_transfer(lane->run) && lane->comm->settings.checks_signatures &&
           !transfer->was_matched;
}

static bool travels_with_header(const hccl_lane *lane, const hccl_transfer *transfer) {
    return needs_header(lane, transfer) &&
           transfer->bytes <= most_bytes_with_header(lane, transfer);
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
    if (!(*memory = p2p_transfer(transfer)->copy = malloc(transfer->bytes))) {
        note_fault(lane->comm, HCCL_OUT_OF_MEMORY);
    } else if (!is_shielded) {
        count_room(lane, transfer);
    }
    return *memory;
}

static bool may_start(hccl_lane *lane, const hccl_transfer *transfer, p2p_peer *peer) {
    bool needs_no_room = has_contiguous_home(transfer) || travels_with_header(lane, transfer);
    if (!transfer->sending) {
        return (peer->knows_ours || introduce_to(lane->comm, transfer->message->peer)) &&
               (needs_no_room || has_room_to_receive(lane, transfer));
    }
    if (!peer->context) {
        peer->is_needed = true;
        read_introductions(lane->comm);
    }
    return peer->context && (needs_no_room || has_room_to_send(lane));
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
        header->call_hash = transfer->call_hash;
        header->dtype = transfer->dtype;
        if (room) {
            gather_chunks(lane, transfer, header->data);
        }
    }
    if (!start_in_mpi(lane, transfer, &header->call_hash, bytes - sizeof header->request,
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

static bool start(hccl_lane *lane, hccl_transfer *transfer) {
    hccl_comm *comm = lane->comm;
    p2p_peer *peer = p2p_peer_of(comm, transfer->message->peer);
    if (!peer || is_stopped(comm) || !may_start(lane, transfer, peer)) {
        return false;
    }
    bool synchronous = transfer->sending && !is_transfer(lane->run) &&
                       extend_window(comm, peer, transfer->bytes);
    if ((needs_header(lane, transfer) && !start_header(lane, transfer, synchronous)) ||
        (!travels_with_header(lane, transfer) && !start_data(lane, transfer, synchronous))) {
        return false;
    }
    transfer->state = TRANSFER_IN_FLIGHT;
    return true;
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
    bool is_expected = !lane->comm->status.fault && header->call_hash == transfer->call_hash &&
                       types_match(header->dtype, transfer->dtype);
    if (!is_expected) {
        lane->phase = LANE_CORRUPTED;
    } else if (!transfer->sending && travels_with_header(lane, transfer)) {
        scatter_chunks(lane, transfer, header->data);
    }
    free(header);
    p2p_transfer(transfer)->header = NULL;
    return is_expected;
}

static bool test(hccl_lane *lane, hccl_transfer *transfer) {
    p2p_transfer_state *own = p2p_transfer(transfer);
    if (own->header && !test_header(lane, transfer)) {
        return false;
    }
    if (!own->has_request) {
        transfer->state = TRANSFER_DONE;
        return true;
    }
    if (!has_completed(lane->comm, &own->request)) {
        return false;
    }
    own->has_request = false;
    if (!transfer->sending && own->copy) {
        UNLOCKED_COPY(lane->comm, transfer->bytes, scatter_chunks(lane, transfer, own->copy));
    } else if (!transfer->sending && !transfer->contiguous) {
        UNLOCKED_COPY(lane->comm, transfer->bytes, settle_chunks(lane, transfer));
    }
    transfer->state = TRANSFER_DONE;
    p2p_lane(lane)->packing_rooms[transfer->sending] -= transfer->holds_room;
    transfer->holds_room = false;
    free(own->copy);
    own->copy = NULL;
    return true;
}

static void unblock(hccl_comm *comm, int rank, bool lacks_context) {
    p2p_peer *peer = lacks_context ? p2p_peer_of(comm, rank) : NULL;
    if (peer && !peer->knows_ours) {
        introduce_to(comm, rank);
    }
}

static void close_comm(hccl_comm *comm) {
    release_context(comm);
    free(p2p_comm(comm)->orphans);
    free(p2p_comm(comm)->peers);
}

/* ---- Failure ---- */

typedef struct p2p_orphan {
    hccl_handle request;
    void *copy;
    bool writes_to_caller;
} p2p_orphan;

/* Takes back a receive, and keeps what MPI has not finished. */
static void adopt_orphan(hccl_comm *comm, const hccl_transfer *transfer, p2p_orphan orphan) {
    p2p_comm_state *own = p2p_comm(comm);
    if (!transfer->sending) {
        mpi_cancel(&orphan.request);
    }
    p2p_orphan *grown = realloc(own->orphans, (own->orphan_count + 1) * sizeof *grown);
    if (grown) {
        own->orphans = grown;
        grown[own->orphan_count++] = orphan;
    }
}

static bool test_orphans(hccl_comm *comm) {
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
    return !own->orphan_count;
}

static void abandon(hccl_lane *lane) {
    for (int i = 0; i < transfer_count(lane); i++) {
        const hccl_transfer *transfer = &lane->transfers[i];
        const p2p_transfer_state *own = p2p_transfer(transfer);
        if (own->header) {
            adopt_orphan(lane->comm, transfer, (p2p_orphan){own->header->request, own->header, 0});
        }
        if (own->has_request) {
            bool writes = !transfer->sending && !own->copy && is_callers_memory(lane, transfer);
            adopt_orphan(lane->comm, transfer, (p2p_orphan){own->request, own->copy, writes});
        } else {
            free(own->copy);
        }
    }
}

const hccl_transport p2p_transport = {
    .post = post,
    .start = start,
    .test = test,
    .abandon = abandon,
    .drain = test_orphans,
    .unblock = unblock,
    .reset = reset,
    .close = close_comm,
};
