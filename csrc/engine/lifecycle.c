#include "engine/lifecycle.h"

#include <stdlib.h>
#include <string.h>

#include "engine/finalize.h"
#include "engine/queues.h"
#include "state/journal.h"
#include "state/registry.h"
#include "state/workspace.h"
#include "transport/over_mpi/contexts.h"
#include "transport/transports.h"

static hccl_comm *recycled; /* The last to be freed, which is still in the cache. */
static size_t freed_count;
static hccl_status retired;

hccl_fabric *hccl_add_fabric(hccl_handle data, hccl_handle control, int tag_bits, bool joins_jobs) {
    hccl_fabric *fabric = malloc(sizeof *fabric);
    if (!fabric) {
        return NULL;
    }
    engine_lock();
    bool ready = registry.fabrics || prepare_finalize();
    *fabric = (hccl_fabric){data, control, .tag_bits = tag_bits, .joins_jobs = joins_jobs,
                            .next = registry.fabrics};
    registry.fabrics = fabric;
    engine_unlock();
    return ready ? fabric : NULL;
}

void hccl_leave_fabric(hccl_fabric *fabric) {
    engine_lock();
    FOR_EACH_TRANSPORT(leave, fabric);
    enter_last_barrier(fabric);
    engine_unlock();
}

hccl_comm *hccl_comm_new(const hccl_comm_settings *settings, uint64_t key) {
    engine_lock();
    hccl_comm *comm = recycled ? recycled : malloc(sizeof *comm);
    recycled = NULL;
    if (comm) {
        memset(comm, 0, offsetof(hccl_comm, journal));
        comm->settings = *settings;
        comm->owner = comm;
        journal_start(comm, key);
        comm->next = registry.comms;
        if (registry.comms) {
            registry.comms->previous = comm;
        }
        registry.comms = comm;
    }
    engine_unlock();
    return comm;
}

void hccl_comm_set_owner(hccl_comm *comm, hccl_comm *owner) {
    engine_lock();
    comm->owner = owner;
    engine_unlock();
}

uint64_t hccl_comm_key(const hccl_comm *comm) { return comm->journal.key; }

static void retire(const hccl_status *status) {
    for (int i = 0; i < HCCL_COLLECTIVE_COUNT; i++) {
        retired.calls[i] += status->calls[i];
        retired.bytes[i] += status->bytes[i];
        retired.nanoseconds[i] += status->nanoseconds[i];
    }
    retired.fast_launches += status->fast_launches;
    retired.aicpu_calls += status->aicpu_calls;
    retired.direct_calls += status->direct_calls;
    if (status->direct_failure[0]) {
        strcpy(retired.direct_failure, status->direct_failure);
    }
    retired.scratch_bytes = larger(retired.scratch_bytes, status->scratch_bytes);
}

/* They replace the oldest, which mostly have the same size. */
static void keep_remains(hccl_comm *comm) {
    size_t bytes = journal_bytes(&comm->journal);
    comm_remains **place = &registry.freed[freed_count % FREED_COMMS], *remains = *place;
    struct length_table *oldest_edges = remains ? remains->edges : NULL;
    if (!remains || remains->journal_bytes != bytes) {
        remains = realloc(remains, sizeof *remains + bytes);
    }
    free(remains ? oldest_edges : comm->edges);
    if (remains) {
        *remains = (comm_remains){comm->journal.key, comm->settings.fabric, context_of(comm),
                                  comm->edges, bytes};
        memcpy(remains->journal, &comm->journal, bytes);
        *place = remains;
        freed_count++;
    }
}

void hccl_comm_free(hccl_comm *comm) {
    if (is_forked_child()) {
        return;
    }
    engine_lock();
    *(comm->previous ? &comm->previous->next : &registry.comms) = comm->next;
    if (comm->next) {
        comm->next->previous = comm->previous;
    }
    journal_add_to_checksum(comm, &comm->settings.fabric->checksum);
    retire(&comm->status);
    comm->journal.state = comm->status.state == HCCL_FAILED ? HCCL_FAILED : HCCL_LEFT;
    FOR_EACH_TRANSPORT(close, comm);
    journal_free_tables(comm);
    workspace_free_retained(comm);
    free(comm->batch_channels_busy);
    keep_remains(comm);
    free(recycled);
    recycled = comm;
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
    status.submitted = comm->journal.submitted;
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
    memcpy(&journal, &comm->journal, journal_bytes(&comm->journal));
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
    while (comm->is_claimed && !pthread_equal(comm->claimant, pthread_self())) {
        engine_unlock();
        nap(50 * MICROSECOND);
        engine_lock();
    }
    engine_unlock();
}

bool hccl_comm_drained(hccl_comm *comm) {
    engine_lock();
    engine_fail(comm); /* So that it is cleaned up until the reset, for peers that need that. */
    FOR_EACH_TRANSPORT(clean_up, comm);
    bool drained = transports_drain(comm);
    engine_unlock();
    return drained;
}

void hccl_comm_reset(hccl_comm *comm, uint64_t key) {
    engine_lock();
    FOR_EACH_TRANSPORT(clean_up, comm);
    FOR_EACH_TRANSPORT(reset, comm);
    workspace_free_retained(comm);
    journal_start(comm, key);
    comm->all_asked_ns = 0;
    comm->has_drained = false;
    comm->status.state = HCCL_READY;
    comm->status.fault = HCCL_NO_FAULT;
    engine_unlock();
}
