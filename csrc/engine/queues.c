#include "engine/queues.h"

#include <stdlib.h>

#include "device/queued_work.h"
#include "engine/aicpu.h"
#include "engine/batch.h"
#include "engine/control.h"
#include "engine/direct_call.h"
#include "engine/progress.h"
#include "engine/short_calls.h"
#include "engine/slice_loop.h"
#include "kernels/float_mode.h"
#include "observe/events.h"
#include "observe/profile.h"
#include "observe/survey.h"
#include "state/journal.h"
#include "state/registry.h"
#include "state/workspace.h"
#include "transport/transports.h"

/* One step of a call of this size takes several times as long as a whole small call. */
enum { LONG_CALL_BYTES = 32 << 10 };

enum { MOST_CALLS_IN_A_STEP = 64 };

/* How long a failure waits for receives that MPI had begun and cannot cancel. */
static const int64_t RECEIVE_GRACE = SECOND / 2;

static struct {
    bool is_finalizing;
    int64_t last_failure_ns;
    /* The busy communicators are listed oldest first, which is how their messages mostly come. */
    hccl_comm **end_of_busy;
    int busy_count;
} engine = {.end_of_busy = &registry.busy_comms};

hccl_load engine_load;

void engine_forget_requests(void) { engine.is_finalizing = true; }

/* ---- Ending calls ---- */

/* Only the lock's holder writes it, so it needs no atomic exchange. */
static void add_to(_Atomic int *count, int change) {
    int sum = atomic_load_explicit(count, memory_order_relaxed) + change;
    atomic_store_explicit(count, sum, memory_order_release);
}

static void count_load(const hccl_call *call, int change) {
    if (call->engine == HCCL_AICPU) {
        add_to(&engine_load.aicpu_calls, change);
        add_to(&engine_load.large_calls, change * is_large(call));
    }
    if (call->nonblocking) {
        add_to(&engine_load.nonblocking_calls, change);
    }
    if (call->nonblocking || call->engine == HCCL_AICPU) {
        add_to(&call->comm->background_calls, change);
    }
}

static void list_as_busy(hccl_comm *comm) {
    comm->next_busy = NULL;
    *engine.end_of_busy = comm;
    engine.end_of_busy = &comm->next_busy;
    engine.busy_count++;
}

/* It keeps its successor, for `engine_advance`. */
static void unlist_as_busy(hccl_comm *comm) {
    hccl_comm **link = &registry.busy_comms;
    while (*link != comm) {
        link = &(*link)->next_busy;
    }
    if (!(*link = comm->next_busy)) {
        engine.end_of_busy = link;
    }
    engine.busy_count--;
}

/* The call's owner may free it as soon as the outcome is stored. */
static void publish(hccl_call *call, hccl_outcome outcome) {
    bool may_have_sleeper = call->nonblocking || call->engine == HCCL_AICPU;
    mpi_grequest *grequest = call->grequest;
    atomic_store_explicit(&call->outcome, outcome, memory_order_release);
    if (grequest && !engine.is_finalizing) {
        mpi_complete_grequest(grequest, outcome == CALL_FAILED);
    }
    if (may_have_sleeper) {
        aicpu_announce_end();
    }
}

/* `link` is the place that points to the call: the head of the queue, or one beside it. */
static void end_call(hccl_comm *comm, hccl_call **link, hccl_outcome outcome) {
    hccl_call *call = *link;
    if (calls_are_timed) {
        record_event(call, outcome == CALL_FAILED);
    }
    if (call == comm->running) {
        comm->running = NULL;
        comm->short_steps_left = 0;
    }
    *link = call->next;
    if (!is_busy(comm)) {
        unlist_as_busy(comm);
    }
    count_load(call, -1);
    publish(call, outcome);
}

static void await_lingering_receives(hccl_comm *comm) {
    int64_t began = engine.last_failure_ns = now_ns();
    while (!transports_drain(comm) && comm->status.receives_linger &&
           now_ns() - began < RECEIVE_GRACE) {
        UNLOCKED(comm, nap(50 * MICROSECOND));
    }
}

void engine_fail(hccl_comm *comm) {
    comm->status.state = HCCL_FAILED;
    if (comm->is_claimed || !is_busy(comm)) {
        return;
    }
    if (comm->running && !comm->short_steps_left) {
        slices_abandon(&comm->run);
    }
    if (comm->direct) {
        direct_abandon(comm);
    }
    batches_abandon(comm);
    await_lingering_receives(comm);
    while (is_busy(comm)) {
        end_call(comm, comm->first_call ? &comm->first_call : &comm->blocking_batches, CALL_FAILED);
    }
}

bool engine_failed_lately(void) { return now_ns() - engine.last_failure_ns < 2 * RECEIVE_GRACE; }

static void count_call(hccl_comm *comm, const hccl_call *call) {
    hccl_status *status = &comm->owner->status;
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
    if (!hccl_has_ended(event)) {
        return false;
    }
    if (event->outcome == CALL_FAILED) {
        note_fault(comm, HCCL_EVENT_FAILED);
    } else {
        end_call(comm, &comm->first_call, CALL_DONE);
    }
    return true;
}

/* Such a call needs no message: the hash of the next one covers it. */
static bool is_empty(const hccl_arguments *arguments) {
    int collective = arguments->signature.collective;
    return !arguments->longest_block && collective < HCCL_BARRIER && !has_pair_counts(collective) &&
           !arguments->handed_over;
}

/* Returns whether it is complete already. Else it is running, or there is a fault. */
static inline bool begin_collective(hccl_comm *comm, hccl_call *call, bool is_short) {
    if (!journal_enter(comm, call)) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
        return false;
    }
    if (is_empty(&call->arguments)) {
        return true;
    }
    if (tries_direct_path(comm, &call->arguments)) {
        comm->running = call;
        direct_start(comm);
        return false;
    }
    if (is_short) {
        return short_start(comm, call);
    }
    comm->running = call;
    slices_start(&comm->run, comm, call->plan, &call->arguments, 0);
    return false;
}

static bool advance_direct(hccl_comm *comm, hccl_call *call, bool *complete) {
    bool moved = false;
    direct_outcome outcome = direct_advance(comm, &moved);
    if (outcome == DIRECT_DECLINED) {
        slices_start(&comm->run, comm, call->plan, &call->arguments, 0);
    }
    *complete = outcome == DIRECT_DONE;
    comm->journal.progress += moved;
    comm->looks++;
    return moved;
}

static bool advance_collective(hccl_comm *comm, hccl_call *call, bool *complete) {
    uint64_t progress = comm->journal.progress;
    if (!comm->running) {
        /* Memory that has been registered meanwhile must not make it send again. */
        *complete = begin_collective(comm, call, call->was_sent_ahead || shm_is_short(call));
    } else if (comm->short_steps_left) {
        *complete = short_advance(comm, call);
    }
    if (*complete || !comm->running) {
        return *complete;
    }
    if (call->next) {
        send_ahead(comm);
    }
    if (comm->short_steps_left) {
        return comm->journal.progress != progress;
    }
    if (comm->direct) {
        return advance_direct(comm, call, complete);
    }
    bool moved = slices_advance(&comm->run);
    comm->journal.progress += moved;
    comm->looks++;
    if ((*complete = !is_stopped(comm) && !comm->run.lanes_left)) {
        slices_finish(&comm->run);
    }
    return moved;
}

static bool reduces(const hccl_call *call) { return call->arguments.signature.op != HCCL_NO_OP; }

/* Any thread may run a reduction, and it must give the bits that its caller would get. */
static bool advance_as_caller(hccl_comm *comm, hccl_call *call, bool *complete) {
    uint32_t own_mode = 0;
    bool differs = reduces(call) && (own_mode = float_mode()) != call->float_mode;
    if (differs) {
        set_float_mode(call->float_mode);
    }
    bool moved = advance_collective(comm, call, complete);
    if (differs) {
        set_float_mode(own_mode);
    }
    return moved;
}

/* Returns false if elements have lost their indices, and cannot be put back. */
static bool keep_indices(hccl_comm *comm, const hccl_call *call) {
    const hccl_arguments *arguments = &call->arguments;
    if ((comm->orders | arguments->output_order) != BOTH_ORDERS ||
        !(arguments->output_order || reduces(call))) {
        return true;
    }
    hccl_blocks copy = arguments->output;
    hccl_workspace *room = arguments->in_other_order ? copy_blocks(comm, &copy) : NULL;
    if (!room) {
        note_fault(comm, arguments->in_other_order ? HCCL_OUT_OF_MEMORY : HCCL_ORDERS_DIFFER);
        comm->running = NULL; /* Its slices have finished, and must not be abandoned. */
        return false;
    }
    hccl_view to = {.base = arguments->output.base, .array = arguments->in_other_order};
    bool succeeded = copy_for_call(comm, arguments->output.device, TO_DEVICE, &to,
                                   copy.base + block_offset(&copy, 0), arguments->bytes);
    free(room);
    comm->running = NULL;
    return succeeded;
}

static void profile_blocker(const hccl_comm *comm, const hccl_call *call) {
    const hccl_lane *lane = comm->run.lanes;
    int peer = call->plan ? find_blocker(comm) : find_batch_blocker(call);
    if (peer >= 0 && comm->waiters && comm->settings.fabric == job_fabric()) {
        uint64_t round = call->plan ? mix((uintptr_t)lane->round, lane->offset) : 0;
        profile_awaits(comm->settings.peers[peer].rank, round);
    }
}

static bool awaits_streams(hccl_comm *comm, const hccl_call *call) {
    bool is_done;
    if (!test_queued_work(call->arguments.device_work, &is_done)) {
        note_device_fault(comm);
        return true;
    }
    return !is_done;
}

static bool run_call(hccl_comm *comm, hccl_call **link) {
    hccl_call *call = *link;
    if (call->arguments.device_work && awaits_streams(comm, call)) {
        return false;
    }
    int64_t began = calls_are_timed ? now_ns() : 0;
    if (began && call != comm->running && !call->batch) {
        call->start_ns = began;
    }
    bool complete = false;
    bool moved =
        call->plan ? advance_as_caller(comm, call, &complete) : batch_advance(call, &complete);
    if (began && moved) {
        call->busy_ns += now_ns() - began;
    }
    if (profile_is_on && !complete) {
        profile_blocker(comm, call);
    }
    if (complete && (!call->plan || keep_indices(comm, call))) {
        count_call(comm, call);
        end_call(comm, link, CALL_DONE);
    }
    return moved;
}

static bool is_in_long_call(const hccl_comm *comm) {
    const hccl_call *call = comm->first_call;
    return call && (call->arguments.bytes >= LONG_CALL_BYTES || call->arguments.user_op);
}

/* When a call ends, a small one behind it starts at once: its peers may be waiting already. */
static bool advance_queue(hccl_comm *comm) {
    bool moved = false;
    for (int i = 0; i < MOST_CALLS_IN_A_STEP && comm->first_call && !is_stopped(comm); i++) {
        const hccl_call *first = comm->first_call;
        moved |= first->event ? pass_event(comm, first->event) : run_call(comm, &comm->first_call);
        if (comm->first_call == first || is_in_long_call(comm)) {
            break;
        }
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
    moved |= advance_queue(comm);
    if (is_stopped(comm)) {
        engine_fail(comm);
    }
    return moved;
}

static bool is_attended(const hccl_comm *comm) { return comm->waiters > comm->helpers; }

/* The step may run a slow op, so other threads must stand in for this one meanwhile. */
static bool help(hccl_comm *own, hccl_comm *other) {
    if (own) {
        own->helpers++;
    }
    bool moved = advance_comm(other);
    if (own) {
        own->helpers--;
    }
    return moved;
}

/* The list may change whenever the lock is let go, so each successor is read afterwards. Other
   threads could lengthen it without end. */
bool engine_advance(hccl_comm *own, bool helps_long_calls) {
    bool moved = false;
    engine_lock();
    helps_long_calls |= own && is_in_long_call(own);
    int left = engine.busy_count;
    for (hccl_comm *comm = registry.busy_comms; comm && left--; comm = comm->next_busy) {
        if (comm->is_claimed) {
            continue;
        }
        if (comm == own) {
            moved |= advance_comm(comm);
        } else if (!is_attended(comm) && (helps_long_calls || !is_in_long_call(comm))) {
            moved |= help(own, comm);
        }
    }
    engine_unlock();
    return moved;
}

bool hccl_test(const hccl_call *call) {
    engine_advance(call->comm, true);
    return hccl_has_ended(call);
}

bool engine_has_unattended_calls(void) {
    engine_lock();
    const hccl_comm *comm = registry.busy_comms;
    while (comm && (is_attended(comm) || !comm->background_calls)) {
        comm = comm->next_busy;
    }
    engine_unlock();
    return comm;
}

/* ---- Submitting ---- */

/* A blocking batch involves only its own peers, so it need not wait for the queue: unless it would
   overtake a transfer there that it must follow. */
static bool runs_beside_queue(const hccl_call *call) {
    if (call->nonblocking || !is_batch(call->arguments.signature.collective)) {
        return false;
    }
    for (const hccl_call *queued = call->comm->first_call; queued; queued = queued->next) {
        if (batches_share_a_channel(call, queued)) {
            return false;
        }
    }
    return true;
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
    call->has_yet_to_send = call->was_sent_ahead = false;
    call->batch = NULL;
    call->start_ns = call->busy_ns = 0;
    call->site = calls_are_timed && !call->arguments.handed_over ? claim_site() : NO_SITE;
    call->float_mode = call->plan && reduces(call) ? float_mode() : 0;
    if (!is_busy(comm)) {
        list_as_busy(comm);
    }
    if (runs_beside_queue(call)) {
        hccl_call **end = &comm->blocking_batches;
        while (*end) {
            end = &(*end)->next;
        }
        *end = call;
    } else {
        *(comm->first_call ? &comm->last_call->next : &comm->first_call) = call;
        comm->last_call = call;
    }
    comm->journal.submitted += call->plan != NULL;
    count_load(call, 1);
}

bool hccl_submit_small(hccl_call *call) {
    hccl_comm *comm = call->comm;
    if (!shm_is_short(call) || call->arguments.in_other_order || call->engine == HCCL_AICPU ||
        calls_are_timed || !engine_try_lock()) {
        return false;
    }
    bool is_idle = !is_busy(comm) && !comm->is_claimed && !comm->status.fault &&
                   comm->status.state == HCCL_READY;
    call->grequest = NULL;
    call->was_sent_ahead = false;
    if (is_idle && begin_collective(comm, call, true) && keep_indices(comm, call)) {
        comm->journal.submitted++;
        count_call(comm, call);
        atomic_store_explicit(&call->outcome, CALL_DONE, memory_order_relaxed);
    } else if (is_idle) {
        enqueue(call);
        call->has_yet_to_send = comm->short_stage == SHORT_UNSENT;
    }
    engine_unlock();
    return is_idle;
}

bool hccl_submit(hccl_call *const *calls, int count, hccl_handle *request) {
    hccl_call *last = calls[count - 1];
    mpi_grequest *grequest = request ? mpi_start_grequest() : NULL;
    if (request && !grequest) {
        return false;
    }
    if (request) {
        *request = grequest->handle;
    }
    bool is_delegated = !last->nonblocking && last->engine == HCCL_AICPU;
    engine_lock();
    for (int i = 0; i < count; i++) {
        calls[i]->grequest = calls[i] == last ? grequest : NULL;
        enqueue(calls[i]);
    }
    if (!is_delegated && !last->comm->is_claimed && is_busy(last->comm)) {
        advance_comm(last->comm);
    }
    engine_unlock();
    if (is_delegated || (last->nonblocking && !hccl_has_ended(last))) {
        aicpu_wake(is_delegated);
    }
    return true;
}

mpi_grequest *hccl_hold_request(const hccl_call *call) {
    call->grequest->owners++;
    return call->grequest;
}
