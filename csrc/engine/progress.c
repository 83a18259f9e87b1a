#include "engine/progress.h"

#include <sched.h>

#include "engine/aicpu.h"
#include "engine/control.h"
#include "engine/queues.h"
#include "state/registry.h"

/* Polling MPI delays the look at the queues, so the wait for a peer that is on time does without.
   One that was late may have needed this rank's MPI, so the next few waits poll from the start. */
static const int64_t FIRST_POLL = MICROSECOND;
enum { EAGER_WAITS = 16 };

/* A peer that is this late may be waiting for a large call of another communicator. */
static const int64_t HELPS_LONG_CALLS_AFTER = 200 * MICROSECOND;

static const int64_t LONGEST_NAP = 500 * MICROSECOND;

enum { UNTIMED_PASSES = 16 };

hccl_wait_policy wait_policy;

void hccl_set_wait_policy(int64_t yield_after_ns, int64_t sleep_after_ns) {
    wait_policy.yield_after_ns = yield_after_ns;
    wait_policy.sleep_after_ns = sleep_after_ns;
}

static bool (*_Atomic polls_are_unsafe)(void);

void hccl_avoid_background_polls(bool (*is_unsafe)(void)) { polls_are_unsafe = is_unsafe; }

bool may_poll_in_background(void) {
    return (!polls_are_unsafe || !polls_are_unsafe()) && mpi_progress_is_thread_safe();
}

void hccl_poll_mpi(void) {
    bool found;
    mpi_iprobe(MPI_ANY, HCCL_QUERY, registry.fabrics->control, &found);
}

bool progress_until_over(hccl_waiter *waiter, int64_t timeout_ns) {
    hccl_comm *own = waiter->call ? waiter->call->comm : NULL;
    int64_t began = now_ns(), last_move = began;
    /* Where ranks share cores, the first rest lets the peer run, and mostly ends the wait. */
    bool moved = false, polled = !wait_policy.yield_after_ns;
    for (int64_t now = began; now - began <= timeout_ns; now = now_ns()) {
        int64_t idle = moved ? 0 : now - last_move;
        waiter->longest_idle_ns = larger(waiter->longest_idle_ns, idle);
        /* Polling and resting take turns, because MPI may yield the core itself. */
        if (moved) {
            last_move = now;
        } else if ((polled = !polled && idle >= waiter->polls_mpi_after_ns)) {
            hccl_poll_mpi();
        } else {
            waiter->rest(idle);
        }
        moved = engine_advance(own, !own || now - began >= HELPS_LONG_CALLS_AFTER);
        if (waiter->is_over(waiter)) {
            return true;
        }
    }
    return false;
}

/* ---- The host engine: a caller that waits ---- */

static bool call_has_ended(const hccl_waiter *waiter) { return hccl_has_ended(waiter->call); }

static void yield_or_nap(int64_t idle_ns) {
    if (idle_ns >= wait_policy.sleep_after_ns) {
        nap(smaller(idle_ns / 32, LONGEST_NAP));
    } else if (idle_ns >= wait_policy.yield_after_ns) {
        sched_yield();
    }
}

static _Thread_local int eager_waits_left;

bool expects_prompt_peers(void) { return wait_policy.yield_after_ns && !eager_waits_left; }

static bool run_on_host(const hccl_call *call, int64_t timeout_ns) {
    bool is_eager = eager_waits_left > 0;
    eager_waits_left -= is_eager;
    /* Most small calls end within these passes, and so never pay for a look at the clock. */
    int passes = !is_eager && wait_policy.yield_after_ns ? UNTIMED_PASSES : call->has_yet_to_send;
    for (int pass = 0; pass < passes; pass++) {
        engine_advance(call->comm, false);
        if (hccl_has_ended(call)) {
            return true;
        }
    }
    hccl_waiter waiter = {call, call_has_ended, yield_or_nap, is_eager ? 0 : FIRST_POLL, 0};
    bool ended = progress_until_over(&waiter, timeout_ns);
    if (waiter.longest_idle_ns >= FIRST_POLL) {
        eager_waits_left = EAGER_WAITS;
    }
    return ended;
}

bool hccl_wait(const hccl_call *call, int64_t timeout_ns) {
    if (hccl_has_ended(call)) {
        return true;
    }
    if (!call->nonblocking && call->engine == HCCL_AICPU && aicpu_is_running()) {
        return aicpu_await(call, timeout_ns);
    }
    call->comm->waiters++;
    if (call->nonblocking && is_large(call)) {
        aicpu_cancel_wake();
    }
    bool ended = run_on_host(call, timeout_ns);
    call->comm->waiters--;
    if (engine_load.aicpu_calls || engine_load.nonblocking_calls) {
        aicpu_wake(false);
    }
    return ended;
}

typedef struct {
    hccl_waiter waiter;
    bool (*is_over)(void *);
    void *context;
} condition_waiter;

static bool condition_is_met(const hccl_waiter *waiter) {
    const condition_waiter *it = (const condition_waiter *)waiter;
    return it->is_over(it->context);
}

bool hccl_wait_until(bool (*is_over)(void *), void *context, int64_t timeout_ns) {
    condition_waiter it = {{NULL, condition_is_met, yield_or_nap, INT64_MAX, 0}, is_over, context};
    return progress_until_over(&it.waiter, timeout_ns);
}
