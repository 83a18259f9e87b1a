#include "comm.h"

#include <stdlib.h>
#include <string.h>

#include "control.h"
#include "engine.h"
#include "journal.h"
#include "link_p2p.h"
#include "shm_segments.h"

/* A peer may still wait for a rank that has freed the communicator, and ask why. */
enum { FREED_JOURNALS = 256 };

static hccl_comm *comms;
static hccl_journal freed[FREED_JOURNALS];
static size_t freed_count;

hccl_comm *all_comms(void) { return comms; }

const hccl_journal *freed_journal(uint64_t key) {
    for (size_t i = 0; i < FREED_JOURNALS && i < freed_count; i++) {
        if (freed[i].key == key) {
            return &freed[i];
        }
    }
    return NULL;
}

static void start_journal(hccl_comm *comm, uint64_t key) {
    comm->journal = (hccl_journal){.key = key};
    comm->journal.records[0].hash = key;
    memset(comm->leads, 0, comm->settings.size * sizeof *comm->leads);
}

static void free_memory(hccl_comm *comm) {
    for (int i = 0; i < LENGTH_TABLES; i++) {
        free(comm->length_tables[i]);
    }
    if (comm->shm) {
        shm_free(comm->shm);
    }
    free(comm->workspace.address);
    free(comm->orphans.each);
    free(comm->leads);
    free(comm->peers);
    free(comm);
}

hccl_comm *hccl_comm_new(const hccl_comm_settings *settings, const hccl_peer *peers) {
    hccl_comm *comm = calloc(1, sizeof *comm);
    if (!comm) {
        return NULL;
    }
    comm->peers = malloc(settings->size * sizeof *peers);
    comm->leads = malloc(settings->size * sizeof *comm->leads);
    if (!comm->peers || !comm->leads) {
        free_memory(comm);
        return NULL;
    }
    memcpy(comm->peers, peers, settings->size * sizeof *peers);
    comm->settings = *settings;
    start_journal(comm, settings->key);
    engine_lock();
    comm->next = comms;
    if (comms) {
        comms->previous = comm;
    }
    comms = comm;
    engine_unlock();
    return comm;
}

void hccl_comm_free(hccl_comm *comm) {
    engine_lock();
    *(comm->previous ? &comm->previous->next : &comms) = comm->next;
    if (comm->next) {
        comm->next->previous = comm->previous;
    }
    close_account(comm);
    comm->journal.state = comm->status.state == HCCL_FAILED ? HCCL_FAILED : HCCL_LEFT;
    freed[freed_count++ % FREED_JOURNALS] = comm->journal;
    engine_unlock();
    free_memory(comm);
}

hccl_status hccl_comm_status(hccl_comm *comm) {
    engine_lock();
    hccl_status status = comm->status;
    status.busy = comm->first_call != NULL;
    for (const hccl_call *call = comm->first_call; call && !status.has_nonblocking_call;) {
        status.has_nonblocking_call = call->nonblocking;
        call = call->next;
    }
    engine_unlock();
    return status;
}

hccl_journal hccl_comm_journal(hccl_comm *comm) {
    engine_lock();
    hccl_journal journal = comm->journal;
    engine_unlock();
    return journal;
}

void hccl_comm_suspend(hccl_comm *comm) {
    engine_lock();
    if (comm->status.state == HCCL_READY) {
        comm->status.state = HCCL_SUSPENDED;
    }
    engine_unlock();
}

void hccl_comm_fail(hccl_comm *comm) {
    engine_lock();
    engine_fail(comm);
    engine_unlock();
}

int hccl_comm_recent_tags(hccl_comm *comm, int peer, int *tags) {
    int count = 0;
    engine_lock();
    uint64_t last = comm->leads[peer].first_call_over ? comm->journal.started : 0;
    for (uint64_t call = last; call > 0 && last - call < HCCL_JOURNAL_LENGTH; call--) {
        for (int lane = 0; lane < HCCL_MAX_LANES && journal_has_stamps(comm, call); lane++) {
            tags[count++] = p2p_tag(comm, call, peer, true, lane);
        }
    }
    engine_unlock();
    return count;
}

bool hccl_comm_drained(hccl_comm *comm) {
    engine_lock();
    bool drained = p2p_test_orphans(comm);
    engine_unlock();
    return drained;
}

void hccl_comm_reset(hccl_comm *comm, uint64_t key) {
    engine_lock();
    start_journal(comm, key);
    if (comm->shm) {
        shm_reset(comm->shm);
    }
    comm->roll_called_ns = 0;
    comm->status.state = HCCL_READY;
    comm->status.fault = HCCL_NO_FAULT;
    engine_unlock();
}
