#include "engine.h"

#include <sched.h>

#include "aicpu.h"
#include "link_p2p.h"
#include "mpi_calls.h"
#include "profiler.h"
#include "shm_segments.h"
#include "slice_loop.h"

/* A nudge can cost as much as a whole small call, so short waits do without. */
static const int64_t FIRST_NUDGE = MILLISECOND, NUDGE_INTERVAL = 50 * MICROSECOND;
static const int64_t LONGEST_NAP = 500 * MICROSECOND;

enum { UNTIMED_PASSES = 16, LARGE_CALL_BYTES = 256 << 10 };

hccl_load engine_load;
static hccl_comm *busy_comms;
static bool completes_requests = true;

/* A ticket lock, because a thread that polls would starve the others of a mutex. */
static _Atomic unsigned next_ticket, now_serving;

void engine_lock(void) {
    unsigned ticket = atomic_fetch_add_explicit(&next_ticket, 1, memory_order_relaxed);
    while (atomic_load_explicit(&now_serving, memory_order_acquire) != ticket) {
        sched_yield();
    }
}

void engine_unlock(void) {
    unsigned served = atomic_load_explicit(&now_serving, memory_order_relaxed);
    atomic_store_explicit(&now_serving, served + 1, memory_order_release);
}

hccl_comm *engine_busy_comms(void) { return busy_comms; }

void engine_forget_requests(void) { completes_requests = false; }

void hccl_set_patience(int64_t yield_after_ns, int64_t sleep_after_ns) {
    engine_load.yield_after_ns = yield_after_ns;
    engine_load.sleep_after_ns = sleep_after_ns;
}

/* ---- Ending calls ---- */

static bool is_large(const hccl_call *call) { return call->arguments.bytes >= LARGE_CALL_BYTES; }

static void count_load(const hccl_call *call, int change) {
    if (call->engine == HCCL_AICPU) {
        engine_load.aicpu_calls += change;
        engine_load.large_calls += change * is_large(call);
    }
    if (call->nonblocking) {
        engine_load.nonblocking_calls += change;
    }
}

/* The call's owner may free it as soon as the outcome is stored. */
static void publish(hccl_call *call, hccl_outcome outcome) {
    bool has_sleeper = !call->nonblocking && call->engine == HCCL_AICPU;
    mpi_promise *promise = call->promise;
    atomic_store_explicit(&call->outcome, outcome, memory_order_release);
    if (promise && completes_requests) {
        mpi_keep_promise(promise, outcome == CALL_FAILED);
    }
    if (has_sleeper) {
        aicpu_announce_end();
    }
}

static void end_first_call(hccl_comm *comm, hccl_outcome outcome) {
    hccl_call *call = comm->first_call;
    if (profiler_is_on && comm->run.call) {
        profiler_record(comm, outcome == CALL_FAILED);
    }
    comm->run.call = NULL;
    comm->first_call = call->next;
    if (!comm->first_call) {
        hccl_comm **link = &busy_comms;
        while (*link != comm) {
            link = &(*link)->next_busy;
        }
        *link = comm->next_busy;
    }
    count_load(call, -1);
    publish(call, outcome);
}

void engine_fail(hccl_comm *comm) {
    comm->status.state = HCCL_FAILED;
    if (comm->shm) {
        shm_withdraw(comm->shm);
    }
    if (comm->run.call) {
        p2p_abandon(comm);
    }
    while (comm->first_call) {
        end_first_call(comm, CALL_FAILED);
    }
}

static void count_call(hccl_comm *comm, const hccl_call *call) {
    hccl_status *status = &comm->status;
    comm->journal.finished++;
    if (!call->arguments.handed_over) {
        status->calls[call->arguments.signature.collective]++;
        status->bytes[call->arguments.signature.collective] += call->arguments.bytes;
        status->fast_launches += call->fast;
        status->aicpu_calls += call->engine == HCCL_AICPU;
    }
}

/* ---- Advancing ---- */

static bool pass_event(hccl_comm *comm, const hccl_call *event) {
    if (!has_ended(event)) {
        return false;
    }
    if (event->outcome == CALL_FAILED) {
        note_fault(comm, HCCL_EVENT_FAILED);
    } else {
        end_first_call(comm, CALL_DONE);
    }
    return true;
}

static bool run_call(hccl_comm *comm, const hccl_call *call) {
    int64_t began = profiler_is_on ? now_ns() : 0;
    if (!comm->run.call) {
        comm->run.start_ns = began;
        comm->run.busy_ns = 0;
        slices_start(comm, call);
    }
    bool moved = slices_advance(comm);
    bool complete = !comm->status.fault && !comm->run.lanes_left;
    if (complete) {
        slices_finish(comm);
    }
    if (profiler_is_on && moved) {
        comm->run.busy_ns += now_ns() - began;
    }
    if (complete && !comm->status.fault) {
        count_call(comm, call);
        end_first_call(comm, CALL_DONE);
    }
    return moved;
}

static bool advance_all(void) {
    bool any_moved = false;
    for (hccl_comm *comm = busy_comms, *next; comm; comm = next) {
        next = comm->next_busy;
        const hccl_call *call = comm->first_call;
        bool moved = call->plan ? run_call(comm, call) : pass_event(comm, call->event);
        comm->journal.progress += moved;
        any_moved |= moved;
        if (comm->status.fault) {
            engine_fail(comm);
        }
    }
    return any_moved;
}

bool hccl_advance(void) {
    engine_lock();
    bool moved = advance_all();
    engine_unlock();
    return moved;
}

static void enqueue(hccl_call *call) {
    hccl_comm *comm = call->comm;
    call->began = comm->status.state == HCCL_READY;
    if (!call->began) {
        publish(call, CALL_FAILED);
        return;
    }
    atomic_store_explicit(&call->outcome, CALL_QUEUED, memory_order_relaxed);
    call->next = NULL;
    if (comm->first_call) {
        comm->last_call->next = call;
    } else {
        comm->first_call = call;
        comm->next_busy = busy_comms;
        busy_comms = comm;
    }
    comm->last_call = call;
    comm->journal.submitted += call->plan != NULL;
    count_load(call, 1);
}

void engine_submit(hccl_call *const *calls, int count) {
    bool nonblocking = calls[0]->nonblocking;
    bool delegated = !nonblocking && calls[0]->engine == HCCL_AICPU;
    engine_lock();
    for (int i = 0; i < count; i++) {
        enqueue(calls[i]);
    }
    if (!delegated) {
        advance_all();
    }
    engine_unlock();
    if (delegated || (nonblocking && !has_ended(calls[count - 1]))) {
        aicpu_summon(delegated);
    }
}

/* ---- Waiting: the host engine ---- */

void engine_nudge_mpi(void) {
    bool found;
    engine_lock();
    if (busy_comms) {
        mpi_iprobe(HCCL_QUESTION, busy_comms->settings.control, &found);
    }
    engine_unlock();
}

static void rest(int64_t idle_ns) {
    if (idle_ns >= engine_load.sleep_after_ns) {
        nap(smaller(idle_ns / 32, LONGEST_NAP));
    } else if (idle_ns >= engine_load.yield_after_ns) {
        sched_yield();
    }
}

static bool drive(const hccl_call *call, int64_t timeout_ns) {
    /* Most small calls end within these passes, and so never pay for a look at the clock. */
    for (int pass = 0; engine_load.yield_after_ns && pass < UNTIMED_PASSES; pass++) {
        hccl_advance();
        if (has_ended(call)) {
            return true;
        }
    }
    int64_t began = now_ns(), last_move = began, next_nudge = began + FIRST_NUDGE;
    bool moved = true;
    for (int64_t now = began; now - began <= timeout_ns; now = now_ns()) {
        if (moved) {
            last_move = now;
            next_nudge = larger(next_nudge, now + FIRST_NUDGE);
        } else {
            rest(now - last_move);
        }
        if (now > next_nudge && !moved) {
            engine_nudge_mpi();
            next_nudge = now + NUDGE_INTERVAL;
        }
        moved = hccl_advance();
        if (has_ended(call)) {
            return true;
        }
    }
    return false;
}

bool engine_wait(const hccl_call *call, int64_t timeout_ns) {
    if (has_ended(call)) {
        return true;
    }
    if (!call->nonblocking && call->engine == HCCL_AICPU && aicpu_is_running()) {
        return aicpu_await(call, timeout_ns);
    }
    engine_load.waiting_threads++;
    if (call->nonblocking && is_large(call)) {
        aicpu_stand_down();
    }
    bool ended = drive(call, timeout_ns);
    if (--engine_load.waiting_threads == 0 && has_background_calls()) {
        aicpu_summon(false);
    }
    return ended;
}
