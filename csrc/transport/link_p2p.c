#include "link_p2p.h"

#include <stdlib.h>

#include "chunks.h"
#include "journal.h"
#include "mpi_calls.h"

/* Now and then a send is synchronous: a handshake. A rank that only sends then leads its receiver
   by a bounded number of calls, which its journal still holds. The long lead carries a stream of
   small calls over a time slice in which the receiver does not run. */
enum { SHORT_LEAD = 100, LONG_LEAD = 1000 };
_Static_assert(SHORT_LEAD < (int)LENGTH_TABLES && LONG_LEAD < HCCL_JOURNAL_LENGTH,
               "resume() finds stale messages by the journal");

/* Each message of the lead may have a wrong call's tag, and takes up the receiver's memory. */
enum { LONG_LEAD_FEWEST_HASHES = 1 << 20, MOST_LEAD_BYTES = 2 << 20 };

/* How long a failure waits for receives that MPI had begun and cannot cancel. */
static const int64_t RECEIVE_GRACE = SECOND / 2;
static int64_t abandoned_ns;

int p2p_tag(const hccl_comm *comm, uint64_t call, int peer, bool sending, int lane) {
    const hccl_peer *receiver = &comm->peers[sending ? peer : comm->settings.rank];
    uint32_t hash = journal_stamp(comm, call, peer, sending) & receiver->hash_mask;
    return receiver->tag_prefix | hash * HCCL_MAX_LANES | lane;
}

static bool is_callers_memory(const hccl_comm *comm, const hccl_transfer *transfer) {
    uintptr_t offset = (uintptr_t)transfer->data.address - (uintptr_t)comm->workspace.address;
    return transfer->contiguous && transfer->data.bytes && offset >= comm->workspace.bytes;
}

/* The memory that MPI reads or writes. */
static char *memory_for_mpi(hccl_lane *lane, hccl_transfer *transfer) {
    if (lane->comm->settings.shields_buffers && is_callers_memory(lane->comm, transfer)) {
        if ((transfer->copy = malloc(transfer->data.bytes))) {
            return transfer->copy;
        }
        note_fault(lane->comm, HCCL_OUT_OF_MEMORY);
    }
    return contiguous_home(lane, transfer);
}

static int allowed_lead(const hccl_comm *comm, int peer) {
    bool is_harmless = comm->peers[peer].hash_mask + 1 >= LONG_LEAD_FEWEST_HASHES &&
                       !has_lengths(journal_collective(comm, comm->journal.started));
    return is_harmless ? LONG_LEAD : SHORT_LEAD;
}

/* Adds a send of the running call to the lead, and returns whether it is a handshake. */
static bool extend_lead(hccl_comm *comm, int peer, size_t bytes) {
    hccl_lead *lead = &comm->leads[peer];
    uint64_t call = comm->journal.started, limit = call + allowed_lead(comm, peer);
    if (!lead->first_call_over || limit < lead->first_call_over) {
        lead->first_call_over = limit;
    }
    lead->bytes += bytes;
    if (call < lead->first_call_over && lead->bytes <= MOST_LEAD_BYTES) {
        return false;
    }
    *lead = (hccl_lead){.first_call_over = UINT64_MAX};
    return true;
}

void p2p_send(hccl_lane *lane, hccl_transfer *transfer) {
    hccl_comm *comm = lane->comm;
    int peer = transfer->message->peer;
    uint64_t call = comm->journal.started;
    char *data = memory_for_mpi(lane, transfer);
    if (!transfer->contiguous || transfer->copy) {
        gather_chunks(lane, transfer, data);
    }
    int error = mpi_isend(data, transfer->data.bytes, comm->peers[peer].rank,
                          p2p_tag(comm, call, peer, true, lane->number), comm->settings.data,
                          extend_lead(comm, peer, transfer->data.bytes), &transfer->request);
    transfer->state = mpi_succeeded(comm, error) ? TRANSFER_IN_MPI : TRANSFER_DONE;
}

void p2p_receive(hccl_lane *lane, hccl_transfer *transfer) {
    hccl_comm *comm = lane->comm;
    int peer = transfer->message->peer;
    int tag = p2p_tag(comm, comm->journal.started, peer, false, lane->number);
    int error = mpi_irecv(memory_for_mpi(lane, transfer), transfer->data.bytes,
                          comm->peers[peer].rank, tag, comm->settings.data, &transfer->request);
    transfer->state = mpi_succeeded(comm, error) ? TRANSFER_IN_MPI : TRANSFER_DONE;
}

bool p2p_test(hccl_lane *lane, hccl_transfer *transfer, bool receiving) {
    bool done;
    mpi_succeeded(lane->comm, mpi_test(&transfer->request, &done));
    if (done) {
        transfer->state = TRANSFER_DONE;
        if (receiving) {
            transfer->copy ? scatter_chunks(lane, transfer, transfer->copy)
                           : settle_chunks(lane, transfer);
        }
        free(transfer->copy);
        transfer->copy = NULL;
    }
    return done;
}

static void adopt_orphan(hccl_orphans *orphans, hccl_orphan orphan) {
    hccl_orphan *grown = realloc(orphans->each, (orphans->count + 1) * sizeof *grown);
    if (grown) {
        orphans->each = grown;
        grown[orphans->count++] = orphan;
    }
}

bool p2p_test_orphans(hccl_comm *comm) {
    hccl_orphans *orphans = &comm->orphans;
    comm->status.receives_linger = false;
    for (int i = orphans->count - 1; i >= 0; i--) {
        bool done;
        mpi_test(&orphans->each[i].request, &done);
        if (done) {
            free(orphans->each[i].copy);
            orphans->each[i] = orphans->each[--orphans->count];
        } else {
            comm->status.receives_linger |= orphans->each[i].writes_to_caller;
        }
    }
    return !orphans->count;
}

static void orphan_transfers(hccl_lane *lane) {
    for (int i = 0; i < lane->round->receive_count + lane->round->send_count; i++) {
        hccl_transfer *transfer = &lane->transfers[i];
        bool receiving = i < lane->round->receive_count;
        if (transfer->state != TRANSFER_IN_MPI) {
            free(transfer->copy);
            continue;
        }
        if (receiving) {
            mpi_cancel(&transfer->request);
        }
        bool writes = receiving && !transfer->copy && is_callers_memory(lane->comm, transfer);
        adopt_orphan(&lane->comm->orphans,
                     (hccl_orphan){transfer->request, transfer->copy, writes});
    }
}

void p2p_abandon(hccl_comm *comm) {
    for (int number = 0; number < comm->run.lane_count; number++) {
        hccl_lane *lane = &comm->run.lanes[number];
        if (lane->phase != LANE_POSTING && lane->phase != LANE_DONE) {
            orphan_transfers(lane);
        }
    }
    abandoned_ns = now_ns();
    while (!p2p_test_orphans(comm) && comm->status.receives_linger &&
           now_ns() - abandoned_ns < RECEIVE_GRACE) {
        nap(50 * MICROSECOND);
    }
}

bool p2p_abandoned_lately(void) { return now_ns() - abandoned_ns < 2 * RECEIVE_GRACE; }
