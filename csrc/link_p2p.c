#include "link_p2p.h"

#include <stdlib.h>

#include "chunks.h"
#include "journal.h"
#include "mpi_calls.h"

/* Every so many calls the sends are synchronous. A rank that only sends then cannot pile up
   messages at its receivers, nor run further ahead than the journal reaches. */
enum { CALLS_BETWEEN_HANDSHAKES = 32 };

/* How long a failure waits for receives that MPI had begun and cannot cancel. */
static const int64_t RECEIVE_GRACE = SECOND / 2;

int p2p_tag(const hccl_comm *comm, uint64_t call, int peer, bool sending, int lane) {
    const hccl_peer *receiver = &comm->peers[sending ? peer : comm->settings.rank];
    uint32_t hash = journal_stamp(comm, call, peer, sending) & receiver->hash_mask;
    return receiver->tag_prefix | hash * HCCL_MAX_LANES | lane;
}

void p2p_send(hccl_lane *lane, hccl_transfer *transfer) {
    hccl_comm *comm = lane->comm;
    int peer = transfer->message->peer;
    uint64_t call = comm->journal.started;
    char *data = contiguous_home(lane, transfer);
    if (!transfer->contiguous) {
        gather_chunks(lane, transfer, data);
    }
    int error = mpi_isend(data, transfer->data.bytes, comm->peers[peer].rank,
                          p2p_tag(comm, call, peer, true, lane->number), comm->settings.data,
                          call % CALLS_BETWEEN_HANDSHAKES == 0, &transfer->request);
    transfer->state = mpi_succeeded(comm, error) ? TRANSFER_IN_MPI : TRANSFER_DONE;
}

void p2p_receive(hccl_lane *lane, hccl_transfer *transfer) {
    hccl_comm *comm = lane->comm;
    int peer = transfer->message->peer;
    int tag = p2p_tag(comm, comm->journal.started, peer, false, lane->number);
    int error = mpi_irecv(contiguous_home(lane, transfer), transfer->data.bytes,
                          comm->peers[peer].rank, tag, comm->settings.data, &transfer->request);
    transfer->state = mpi_succeeded(comm, error) ? TRANSFER_IN_MPI : TRANSFER_DONE;
}

bool p2p_test(hccl_lane *lane, hccl_transfer *transfer, bool receiving) {
    bool done;
    mpi_succeeded(lane->comm, mpi_test(&transfer->request, &done));
    if (done) {
        transfer->state = TRANSFER_DONE;
        if (receiving) {
            settle_chunks(lane, transfer);
        }
    }
    return done;
}

static void adopt_orphan(hccl_orphans *orphans, hccl_handle request) {
    hccl_handle *grown = realloc(orphans->requests, (orphans->count + 1) * sizeof *grown);
    if (grown) {
        orphans->requests = grown;
        grown[orphans->count++] = request;
    }
}

bool p2p_test_orphans(hccl_comm *comm) {
    hccl_orphans *orphans = &comm->orphans;
    for (int i = orphans->count - 1; i >= 0; i--) {
        bool done;
        mpi_test(&orphans->requests[i], &done);
        if (done) {
            orphans->requests[i] = orphans->requests[--orphans->count];
        }
    }
    return !orphans->count;
}

static void orphan_transfers(hccl_comm *comm, bool receives) {
    for (int number = 0; number < comm->run.lane_count; number++) {
        hccl_lane *lane = &comm->run.lanes[number];
        if (lane->phase == LANE_POSTING || lane->phase == LANE_DONE) {
            continue;
        }
        int first = receives ? 0 : lane->round->receive_count;
        int count = receives ? lane->round->receive_count : lane->round->send_count;
        for (hccl_transfer *transfer = lane->transfers + first; count--; transfer++) {
            if (transfer->state == TRANSFER_IN_MPI) {
                if (receives) {
                    mpi_cancel(&transfer->request);
                }
                adopt_orphan(&comm->orphans, transfer->request);
            }
        }
    }
}

void p2p_abandon(hccl_comm *comm) {
    orphan_transfers(comm, true);
    for (int64_t end = now_ns() + RECEIVE_GRACE; !p2p_test_orphans(comm) && now_ns() < end;) {
        nap(50 * MICROSECOND);
    }
    orphan_transfers(comm, false);
}
