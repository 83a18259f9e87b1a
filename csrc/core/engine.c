#include "engine.h"

#include <sched.h>

#include "aicpu.h"
#include "batch.h"
#include "fabric.h"
#include "p2p.h"
#include "profiler.h"
#include "slice_loop.h"

/* A nudge delays the look at the queues, so the wait for a local peer that is on time does without.
   One that was late may have needed this rank's MPI, so the next few waits nudge from the start. */
static const int64_t FIRST_NUDGE = MICROSECOND;
enum { EAGER_WAITS = 16 };
static _Thread_local int eager_waits_left;

static const int64_t LONGEST_NAP = 500 * MICROSECOND;

enum { UNTIMED_PASSES = 16, LARGE_CALL_BYTES = 2 << 20 };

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

void hccl_set_wait_policy(int64_t yield_after_ns, int64_t sleep_after_ns) {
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
    mpi_grequest *grequest = call->grequest;
    atomic_store_explicit(&call->outcome, outcome, memory_order_release);
    if (grequest && completes_requests) {
        mpi_complete_grequest(grequest, outcome == CALL_FAILED);
    }
    if (has_sleeper) {
        aicpu_announce_end();
    }
}

/* `link` is the place that points to the call: the head of the queue, or one beside it. */
static void end_call(hccl_comm *comm, hccl_call **link, hccl_outcome outcome) {
    hccl_call *call = *link;
    if (profiler_is_on) {
        profiler_record(call, outcome == CALL_FAILED);
    }
    if (call == comm->running) {
        comm->running = NULL;
    }
    *link = call->next;
    if (!is_busy(comm)) {
        hccl_comm **busy = &busy_comms;
        while (*busy != comm) {
            busy = &(*busy)->next_busy;
        }
        *busy = comm->next_busy;
    }
    count_load(call, -1);
    publish(call, outcome);
}

void engine_fail(hccl_comm *comm) {
    comm->status.state = HCCL_FAILED;
    if (comm->in_user_op || !is_busy(comm)) {
        return;
    }
    if (comm->running) {
        slices_abandon(&comm->run);
    }
    batches_abandon(comm);
    p2p_await_orphans(comm);
    while (is_busy(comm)) {
        end_call(comm, comm->first_call ? &comm->first_call : &comm->blocking_batches, CALL_FAILED);
    }
}

static void count_call(hccl_comm *comm, const hccl_call *call) {
    hccl_status *status = &comm->status;
    comm->journal.finished += call->plan != NULL;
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
        end_call(comm, &comm->first_call, CALL_DONE);
    }
    return true;
}

static bool advance_collective(hccl_comm *comm, hccl_call *call, bool *complete) {
    if (!comm->running) {
        if (!journal_enter(comm, call)) {
            note_fault(comm, HCCL_OUT_OF_MEMORY);
            return false;
        }
        comm->running = call;
        slices_start(&comm->run, comm, call->plan, &call->arguments, 0);
    }
    bool moved = slices_advance(&comm->run);
    comm->journal.progress += moved;
    if ((*complete = !is_stopped(comm) && !comm->run.lanes_left)) {
        slices_finish(&comm->run);
    }
    return moved;
}

static bool run_call(hccl_comm *comm, hccl_call **link) {
    hccl_call *call = *link;
    int64_t began = profiler_is_on ? now_ns() : 0;
    if (began && call != comm->running && !call->batch) {
        call->start_ns = began;
    }
    bool complete = false;
    bool moved = call->plan ? advance_collective(comm, call, &complete)
                            : batch_advance(call, &complete);
    if (began && moved) {
        call->busy_ns += now_ns() - began;
    }
    if (complete) {
        count_call(comm, call);
        end_call(comm, link, CALL_DONE);
    }
    return moved;
}

static bool advance_comm(hccl_comm *comm) {
    bool moved = false;
    for (hccl_call **link = &comm->blocking_batches, *call; (call = *link);) {
        moved |= run_call(comm, link);
        if (*link == call) {
            link = &call->next;
        }
    }
    const hccl_call *first = comm->first_call;
    if (first) {
        moved |= first->event ? pass_event(comm, first->event) : run_call(comm, &comm->first_call);
    }
    if (is_stopped(comm)) {
        engine_fail(comm);
    }
    return moved;
}

/* The list may change during a user's op, so each successor is read afterwards. */
static bool advance_all(void) {
    bool moved = false;
    for (hccl_comm *comm = busy_comms; comm; comm = comm->next_busy) {
        moved |= !comm->in_user_op && advance_comm(comm);
    }
    return moved;
}

void engine_enter_user_op(hccl_comm *comm) {
    comm->in_user_op = true;
    comm->user_op_thread = pthread_self();
    engine_unlock();
}

void engine_leave_user_op(hccl_comm *comm) {
    engine_lock();
    comm->in_user_op = false;
}

bool hccl_progress(void) {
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
    call->batch = NULL;
    call->start_ns = call->busy_ns = 0;
    if (!is_busy(comm)) {
        comm->next_busy = busy_comms;
        busy_comms = comm;
    }
    if (is_batch(call->arguments.signature.collective) && !call->nonblocking) {
        call->next = comm->blocking_batches;
        comm->blocking_batches = call;
    } else {
        *(comm->first_call ? &comm->last_call->next : &comm->first_call) = call;
        comm->last_call = call;
    }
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
        aicpu_wake(delegated);
    }
}

/* ---- Waiting: the host engine ---- */

void engine_nudge_mpi(void) {
    bool found;
    engine_lock();
    if (busy_comms) {
        mpi_iprobe(MPI_ANY, HCCL_QUERY, busy_comms->settings.fabric->control, &found);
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
    int64_t first_nudge = eager_waits_left ? 0 : FIRST_NUDGE;
    eager_waits_left -= eager_waits_left > 0;
    /* Most small calls end within these passes, and so never pay for a look at the clock. */
    for (int pass = 0; first_nudge && engine_load.yield_after_ns && pass < UNTIMED_PASSES; pass++) {
        hccl_progress();
        if (has_ended(call)) {
            return true;
        }
    }
    int64_t began = now_ns(), last_move = began;
    bool moved = false, nudged = false;
    for (int64_t now = began; now - began <= timeout_ns; now = now_ns()) {
        /* The two take turns, because MPI may yield the core itself. */
        if (moved) {
            last_move = now;
        } else if ((nudged = !nudged && now - last_move >= first_nudge)) {
            engine_nudge_mpi();
            eager_waits_left = now - last_move >= FIRST_NUDGE ? EAGER_WAITS : eager_waits_left;
        } else {
            rest(now - last_move);
        }
        moved = hccl_progress();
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
        aicpu_cancel_wake();
    }
    bool ended = drive(call, timeout_ns);
    if (--engine_load.waiting_threads == 0 && has_background_calls()) {
        aicpu_wake(false);
    }
    return ended;
}
