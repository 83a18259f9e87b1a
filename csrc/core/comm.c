#include "comm.h"

#include <stdlib.h>
#include <string.h>

#include "engine.h"
#include "fabric.h"
#include "finalize.h"
#include "journal.h"
#include "regions.h"
#include "transport.h"
#include "workspace.h"

/* A peer may still wait for a rank that has freed the communicator, and ask why. */
enum { FREED_COMMS = 256 };

static struct {
    hccl_comm *comms, *freed[FREED_COMMS], *recycled;
    size_t freed_count;
    hccl_status retired;
} registry;

hccl_comm *all_comms(void) { return registry.comms; }

const hccl_comm *freed_comm(uint64_t key) {
    for (size_t i = 0; i < FREED_COMMS && registry.freed[i]; i++) {
        if (registry.freed[i]->journal.key == key) {
            return registry.freed[i];
        }
    }
    return NULL;
}

hccl_comm *hccl_comm_new(const hccl_comm_settings *settings, uint64_t key) {
    engine_lock();
    hccl_comm *comm = registry.recycled ? registry.recycled : malloc(sizeof *comm);
    registry.recycled = NULL;
    if (comm) {
        memset(comm, 0, offsetof(hccl_comm, journal));
        comm->settings = *settings;
        comm->first_key = key;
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

/* Its first rank tells apart the children of one constructor call. */
uint64_t hccl_child_key(const hccl_comm *parent, uint64_t serial, const hccl_comm_settings *child) {
    return mix(mix(parent->first_key, serial), child->peers[0].rank) >> 2;
}

static void retire(const hccl_status *status) {
    for (int i = 0; i < HCCL_COLLECTIVE_COUNT; i++) {
        registry.retired.calls[i] += status->calls[i];
        registry.retired.bytes[i] += status->bytes[i];
        registry.retired.nanoseconds[i] += status->nanoseconds[i];
    }
    for (int i = 0; i < HCCL_REASON_COUNT; i++) {
        registry.retired.handed_over[i] += status->handed_over[i];
    }
    registry.retired.fast_launches += status->fast_launches;
    registry.retired.aicpu_calls += status->aicpu_calls;
    registry.retired.scratch_bytes = larger(registry.retired.scratch_bytes, status->scratch_bytes);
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
    free_regions(comm);
    workspace_free_retained(comm);
    free(comm->batch_channels_busy);
    hccl_comm **place = &registry.freed[registry.freed_count++ % FREED_COMMS];
    free(registry.recycled);
    registry.recycled = *place;
    *place = comm;
    engine_unlock();
}

void hccl_count_hand_over(hccl_comm *comm, hccl_reason reason) {
    engine_lock();
    (comm ? &comm->owner->status : &registry.retired)->handed_over[reason]++;
    engine_unlock();
}

hccl_status hccl_retired_status(void) {
    engine_lock();
    hccl_status status = registry.retired;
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
    while (comm->is_claimed && !pthread_equal(comm->claimant, pthread_self())) {
        engine_unlock();
        nap(50 * MICROSECOND);
        engine_lock();
    }
    engine_unlock();
}

bool hccl_comm_drained(hccl_comm *comm) {
    engine_lock();
    bool drained = transports_drain(comm);
    engine_unlock();
    return drained;
}

void hccl_comm_reset(hccl_comm *comm, uint64_t key) {
    engine_lock();
    FOR_EACH_TRANSPORT(reset, comm);
    workspace_free_retained(comm);
    journal_start(comm, key);
    comm->all_asked_ns = 0;
    comm->status.state = HCCL_READY;
    comm->status.fault = HCCL_NO_FAULT;
    engine_unlock();
}
