#include "aicpu.h"

#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "engine.h"
#include "pthread_tools.h"

/* Waking a thread costs more than a small call does. So the thread sleeps on an alarm, and a
   caller who waits at once has finished before it rings. The grace for small calls grows for as
   long as the alarm finds nothing to do. */
enum {
    AT_ONCE = 1,
    SHORTEST_GRACE = 50 * MICROSECOND,
    LONGEST_GRACE = 4 * MILLISECOND,
    LARGE_CALL_GRACE = 150 * MICROSECOND
};
static _Atomic int64_t grace = SHORTEST_GRACE;

/* With no core to spare the thread overlaps nothing, and each waking costs the program a tenth of a
   millisecond. So while callers come to wait here, it leaves all but large calls to them. */
enum { CALLS_TO_REGAIN_TRUST = 64 };
static _Atomic bool has_spare_core;
static _Atomic int calls_until_trusted = 1;

void hccl_set_spare_core(bool has_one) { has_spare_core = has_one; }

void aicpu_note_caller(bool waited_here) {
    if (!waited_here || calls_until_trusted) {
        calls_until_trusted = waited_here ? calls_until_trusted - 1 : CALLS_TO_REGAIN_TRUST;
    }
}

static int64_t small_call_grace(void) {
    return has_spare_core || calls_until_trusted ? grace : LONGEST_GRACE;
}

/* MPI's own Waitall cannot run the host engine, so its neglected calls are finished here. */
static const int64_t ADOPTS_AFTER = 20 * MILLISECOND;

static const int64_t SHORTEST_NAP = 10 * MICROSECOND, LONGEST_NAP = MILLISECOND;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t call_ended = PTHREAD_COND_INITIALIZER;
static pthread_t thread;
static int timer;
static _Atomic bool running, stopping;
static _Atomic int64_t alarm_delay; /* With which the alarm was set; 0 if it is off. */

/* Needs the mutex. */
static void set_alarm(int64_t delay) {
    alarm_delay = delay;
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL);
}

/* Returns whether the alarm rang. */
static bool sleep_at_most(const struct timespec *limit) {
    if (ppoll(&(struct pollfd){.fd = timer, .events = POLLIN}, 1, limit, NULL) < 1) {
        return false;
    }
    uint64_t rings;
    pthread_mutex_lock(&mutex);
    bool rang = read(timer, &rings, sizeof rings) > 0;
    if (rang) {
        alarm_delay = 0;
    }
    pthread_mutex_unlock(&mutex);
    return rang;
}

static bool is_needed(void) {
    return has_background_calls() && !engine_load.waiting_threads && !stopping;
}

/* It naps and never yields: an application that spins on this core would keep it for long. */
static void work(void) {
    int64_t last_move = now_ns();
    while (is_needed()) {
        bool moved = hccl_progress();
        int64_t now = now_ns();
        if (moved) {
            last_move = now;
        } else if (now - last_move >= engine_load.yield_after_ns) {
            engine_nudge_mpi();
            int64_t length = smaller(SHORTEST_NAP + (now - last_move) / 8, LONGEST_NAP);
            sleep_at_most(&(struct timespec){.tv_nsec = length});
        }
    }
}

static void *serve(void *unused) {
    pthread_setname_np(pthread_self(), "hccl-aicpu");
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    while (!stopping) {
        if (sleep_at_most(NULL)) {
            grace = is_needed() ? SHORTEST_GRACE : smaller(2 * grace, LONGEST_GRACE);
            work();
        }
    }
    return unused;
}

static bool start(void) {
    timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    return timer >= 0 && start_thread_without_signals(&thread, serve);
}

void aicpu_wake(bool at_once) {
    int64_t delay = at_once                   ? AT_ONCE
                    : engine_load.large_calls ? LARGE_CALL_GRACE
                    : engine_load.aicpu_calls ? small_call_grace()
                                              : ADOPTS_AFTER;
    int64_t current = alarm_delay;
    if (current && current <= delay) {
        return;
    }
    pthread_mutex_lock(&mutex);
    if (!stopping && (running || (running = start())) && (!alarm_delay || delay < alarm_delay)) {
        set_alarm(delay);
    }
    pthread_mutex_unlock(&mutex);
}

void aicpu_cancel_wake(void) {
    pthread_mutex_lock(&mutex);
    if (alarm_delay && !stopping) {
        set_alarm(0);
    }
    pthread_mutex_unlock(&mutex);
}

bool aicpu_is_running(void) { return running; }

bool aicpu_await(const hccl_call *call, int64_t timeout_ns) {
    pthread_mutex_lock(&mutex);
    for (int64_t end = now_ns() + timeout_ns; !has_ended(call) && now_ns() < end;) {
        wait_at_most(&call_ended, &mutex, end - now_ns());
    }
    pthread_mutex_unlock(&mutex);
    return has_ended(call);
}

void aicpu_announce_end(void) {
    pthread_mutex_lock(&mutex);
    pthread_cond_broadcast(&call_ended);
    pthread_mutex_unlock(&mutex);
}

void hccl_stop_aicpu(void) {
    pthread_mutex_lock(&mutex);
    stopping = true;
    bool was_running = atomic_exchange(&running, false);
    if (was_running) {
        set_alarm(AT_ONCE);
    }
    pthread_mutex_unlock(&mutex);
    if (was_running) {
        pthread_join(thread, NULL);
    }
}
