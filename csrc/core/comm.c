#include "comm.h"

#include <stdlib.h>
#include <string.h>

#include "contexts.h"
#include "engine.h"
#include "journal.h"
#include "p2p.h"
#include "shm.h"
#include "shm_segments.h"
#include "workspace.h"

/* A peer may still wait for a rank that has freed the communicator, and ask why. */
enum { FREED_COMMS = 256 };

static hccl_comm *comms, *freed[FREED_COMMS], *recycled;
static size_t freed_count;
static hccl_status retired;

hccl_comm *all_comms(void) { return comms; }

const hccl_comm *freed_comm(uint64_t key) {
    for (size_t i = 0; i < FREED_COMMS && freed[i]; i++) {
        if (freed[i]->journal.key == key) {
            return freed[i];
        }
    }
    return NULL;
}

hccl_comm *comm_new(const hccl_comm_settings *settings, uint64_t key) {
    engine_lock();
    hccl_comm *comm = recycled ? recycled : malloc(sizeof *comm);
    recycled = NULL;
    if (comm) {
        memset(comm, 0, offsetof(hccl_comm, journal));
        comm->settings = *settings;
        comm->first_key = key;
        journal_start(comm, key);
        comm->next = comms;
        if (comms) {
            comms->previous = comm;
        }
        comms = comm;
    }
    engine_unlock();
    return comm;
}

static void retire(const hccl_status *status) {
    for (int i = 0; i < HCCL_COLLECTIVE_COUNT; i++) {
        retired.calls[i] += status->calls[i];
        retired.bytes[i] += status->bytes[i];
        retired.nanoseconds[i] += status->nanoseconds[i];
    }
    retired.fast_launches += status->fast_launches;
    retired.aicpu_calls += status->aicpu_calls;
    retired.scratch_bytes = larger(retired.scratch_bytes, status->scratch_bytes);
}

void comm_free(hccl_comm *comm) {
    engine_lock();
    *(comm->previous ? &comm->previous->next : &comms) = comm->next;
    if (comm->next) {
        comm->next->previous = comm->previous;
    }
    journal_add_to_checksum(comm, &comm->settings.fabric->checksum);
    retire(&comm->status);
    comm->journal.state = comm->status.state == HCCL_FAILED ? HCCL_FAILED : HCCL_LEFT;
    release_context(comm);
    journal_free_tables(comm);
    shm_free_regions(comm);
    workspace_free_retained(comm);
    free(comm->orphans.each);
    free(comm->p2p_peers);
    free(comm->batch_channels_busy);
    hccl_comm **place = &freed[freed_count++ % FREED_COMMS];
    free(recycled);
    recycled = *place;
    *place = comm;
    engine_unlock();
}

hccl_status hccl_retired_status(void) {
    engine_lock();
    hccl_status status = retired;
    engine_unlock();
    return status;
}

hccl_status hccl_comm_status(hccl_comm *comm) {
    engine_lock();
    hccl_status status = comm->status;
    status.busy = is_busy(comm);
    for (const hccl_call *call = comm->first_call; call && !status.has_nonblocking_call;) {
        status.has_nonblocking_call = call->nonblocking;
        call = call->next;
    }
    engine_unlock();
    return status;
}

hccl_journal hccl_comm_journal(hccl_comm *comm) {
    hccl_journal journal = {0};
    engine_lock();
    journal_copy(&journal, &comm->journal);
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
    /* The thread in a user's op ends the calls when the op returns. */
    while (comm->in_user_op && !pthread_equal(comm->user_op_thread, pthread_self())) {
        engine_unlock();
        nap(50 * MICROSECOND);
        engine_lock();
    }
    engine_unlock();
}

bool hccl_comm_drained(hccl_comm *comm) {
    engine_lock();
    bool drained = p2p_test_orphans(comm);
    engine_unlock();
    return drained;
}

void hccl_comm_reset(hccl_comm *comm, uint64_t key) {
    engine_lock();
    shm_discard(comm);
    p2p_reset(comm);
    workspace_free_retained(comm);
    journal_start(comm, key);
    comm->all_asked_ns = 0;
    comm->status.state = HCCL_READY;
    comm->status.fault = HCCL_NO_FAULT;
    engine_unlock();
}
