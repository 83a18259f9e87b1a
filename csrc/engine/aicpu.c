#include "engine/aicpu.h"

#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "engine/progress.h"
#include "engine/queues.h"
#include "kernels/pthread_tools.h"

/* Waking a thread costs more than a small call does. So the thread sleeps on an alarm, and a
   caller who waits at once has finished before it rings. The grace for small calls grows for as
   long as the alarm finds nothing to do. */
enum {
    AT_ONCE = 1,
    SHORTEST_GRACE = 50 * MICROSECOND,
    LONGEST_GRACE = 4 * MILLISECOND,
    LARGE_CALL_GRACE = 150 * MICROSECOND
};

/* With no core to spare the thread overlaps nothing, and each waking costs the program a tenth of a
   millisecond. So while callers come to wait here, it leaves all but large calls to them. */
enum { CALLS_TO_REGAIN_TRUST = 64 };

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t call_ended;
    pthread_t thread;
    int timer;
    _Atomic bool running, stopping, has_spare_core;
    _Atomic int64_t alarm_delay; /* With which the alarm was set; 0 if it is off. */
    _Atomic int64_t grace;
    _Atomic int calls_until_trusted, sleepers;
} aicpu = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .grace = SHORTEST_GRACE,
           .calls_until_trusted = 1};

void hccl_set_spare_core(bool has_one) { aicpu.has_spare_core = has_one; }

void hccl_note_caller(bool waited_here) {
    int left = aicpu.calls_until_trusted;
    if (!waited_here || left) {
        aicpu.calls_until_trusted = waited_here ? left - 1 : CALLS_TO_REGAIN_TRUST;
    }
}

static int64_t small_call_grace(void) {
    return aicpu.has_spare_core || aicpu.calls_until_trusted ? aicpu.grace : LONGEST_GRACE;
}

/* MPI's own Waitall cannot run the host engine, so its neglected calls are finished here. */
static const int64_t ADOPTS_AFTER = 20 * MILLISECOND;

static const int64_t SHORTEST_NAP = 10 * MICROSECOND, LONGEST_NAP = MILLISECOND;

/* Needs the mutex. */
static void set_alarm(int64_t delay) {
    aicpu.alarm_delay = delay;
    timerfd_settime(aicpu.timer, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL);
}

/* Returns whether the alarm rang. */
static bool sleep_at_most(const struct timespec *limit) {
    if (ppoll(&(struct pollfd){.fd = aicpu.timer, .events = POLLIN}, 1, limit, NULL) < 1) {
        return false;
    }
    uint64_t rings;
    pthread_mutex_lock(&aicpu.mutex);
    bool rang = read(aicpu.timer, &rings, sizeof rings) > 0;
    if (rang) {
        aicpu.alarm_delay = 0;
    }
    pthread_mutex_unlock(&aicpu.mutex);
    return rang;
}

static bool is_idle(const hccl_waiter *unused) {
    (void)unused;
    return aicpu.stopping || !engine_has_unattended_calls();
}

/* It naps and never yields: an application that spins on this core would keep it for long. */
static void nap_when_due(int64_t idle_ns) {
    if (idle_ns >= wait_policy.yield_after_ns) {
        int64_t length = smaller(SHORTEST_NAP + idle_ns / 8, LONGEST_NAP);
        sleep_at_most(&(struct timespec){.tv_nsec = length});
    }
}

static void *serve(void *unused) {
    name_own_thread("aicpu");
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    while (!aicpu.stopping) {
        if (!sleep_at_most(NULL)) {
            continue;
        }
        int64_t polls_after = may_poll_in_background() ? wait_policy.yield_after_ns : INT64_MAX;
        hccl_waiter waiter = {NULL, is_idle, nap_when_due, polls_after, 0};
        bool has_work = !is_idle(&waiter);
        aicpu.grace = has_work ? SHORTEST_GRACE : smaller(2 * aicpu.grace, LONGEST_GRACE);
        if (has_work) {
            progress_until_over(&waiter, INT64_MAX);
        }
    }
    return unused;
}

bool hccl_start_aicpu(void) {
    pthread_mutex_lock(&aicpu.mutex);
    if (!aicpu.running && !aicpu.stopping) {
        aicpu.timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
        aicpu.running =
            aicpu.timer >= 0 && start_thread_without_signals(&aicpu.thread, serve, NULL);
    }
    pthread_mutex_unlock(&aicpu.mutex);
    return aicpu.running;
}

void aicpu_wake(bool at_once) {
    int64_t delay = at_once                   ? AT_ONCE
                    : engine_load.large_calls ? LARGE_CALL_GRACE
                    : engine_load.aicpu_calls ? small_call_grace()
                                              : ADOPTS_AFTER;
    int64_t current = aicpu.alarm_delay;
    if (current && current <= delay) {
        return;
    }
    pthread_mutex_lock(&aicpu.mutex);
    if (aicpu.running && (!aicpu.alarm_delay || delay < aicpu.alarm_delay)) {
        set_alarm(delay);
    }
    pthread_mutex_unlock(&aicpu.mutex);
}

void aicpu_cancel_wake(void) {
    pthread_mutex_lock(&aicpu.mutex);
    if (aicpu.alarm_delay && !aicpu.stopping) {
        set_alarm(0);
    }
    pthread_mutex_unlock(&aicpu.mutex);
}

void hccl_postpone_aicpu(void) {
    pthread_mutex_lock(&aicpu.mutex);
    if (aicpu.alarm_delay && !aicpu.stopping && !aicpu.has_spare_core && !aicpu.sleepers) {
        set_alarm(ADOPTS_AFTER);
    }
    pthread_mutex_unlock(&aicpu.mutex);
}

bool aicpu_is_running(void) { return aicpu.running; }

bool aicpu_await(const hccl_call *call, int64_t timeout_ns) {
    aicpu.sleepers++;
    pthread_mutex_lock(&aicpu.mutex);
    for (int64_t end = now_ns() + timeout_ns; !hccl_has_ended(call) && now_ns() < end;) {
        wait_at_most(&aicpu.call_ended, &aicpu.mutex, end - now_ns());
    }
    pthread_mutex_unlock(&aicpu.mutex);
    aicpu.sleepers--;
    return hccl_has_ended(call);
}

bool hccl_sleep_until_ended(const hccl_call *call, int64_t timeout_ns) {
    aicpu_wake(true);
    return aicpu.running ? aicpu_await(call, timeout_ns) : hccl_wait(call, timeout_ns);
}

void aicpu_announce_end(void) {
    /* Not a plain load: either this sees the sleeper, or the sleeper sees the outcome. */
    if (!atomic_fetch_add(&aicpu.sleepers, 0)) {
        return;
    }
    pthread_mutex_lock(&aicpu.mutex);
    pthread_cond_broadcast(&aicpu.call_ended);
    pthread_mutex_unlock(&aicpu.mutex);
}

void hccl_stop_aicpu(void) {
    pthread_mutex_lock(&aicpu.mutex);
    aicpu.stopping = true;
    bool was_running = atomic_exchange(&aicpu.running, false);
    if (was_running) {
        set_alarm(AT_ONCE);
    }
    pthread_mutex_unlock(&aicpu.mutex);
    if (was_running) {
        pthread_join(aicpu.thread, NULL);
    }
}
