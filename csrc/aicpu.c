#include "aicpu.h"

#include <pthread.h>
#include <sys/prctl.h>

#include "engine.h"
#include "pthread_tools.h"

/* Waking a thread costs the caller more than a small call does. So after recent work the thread
   looks for more by itself, and a caller who waits at once never has to wake it. */
static const int64_t LOOK_INTERVAL = 250 * MICROSECOND, STAYS_ALERT = 10 * MILLISECOND;

/* MPI's own Waitall cannot run the host engine, so its neglected calls are finished here. */
static const int64_t ADOPTS_AFTER = 20 * MILLISECOND;

static const int64_t SHORTEST_NAP = 10 * MICROSECOND, LONGEST_NAP = MILLISECOND;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_arrived = PTHREAD_COND_INITIALIZER;
static pthread_cond_t call_ended = PTHREAD_COND_INITIALIZER;
static pthread_t thread;
static _Atomic bool running, stopping, alert;
static bool summoned;

static bool has_calls(void) { return engine_load.aicpu_calls || engine_load.nonblocking_calls; }

static void doze(int64_t nanoseconds) {
    pthread_mutex_lock(&mutex);
    if (!summoned && !stopping) {
        wait_at_most(&work_arrived, &mutex, nanoseconds);
    }
    summoned = false;
    pthread_mutex_unlock(&mutex);
}

static void sleep_until_needed(void) {
    pthread_mutex_lock(&mutex);
    alert = false;
    while (!has_calls() && !summoned && !stopping) {
        pthread_cond_wait(&work_arrived, &mutex);
    }
    summoned = false;
    alert = true;
    pthread_mutex_unlock(&mutex);
}

/* It naps and never yields: an application that spins on this core would keep it for long. */
static void work(void) {
    int64_t last_move = now_ns();
    while (has_calls() && !engine_load.waiting_threads && !stopping) {
        bool moved = engine_advance();
        int64_t now = now_ns();
        if (moved) {
            last_move = now;
        } else if (now - last_move >= engine_load.yield_after_ns) {
            engine_nudge_mpi();
            doze(smaller(SHORTEST_NAP + (now - last_move) / 8, LONGEST_NAP));
        }
    }
}

static void *serve(void *unused) {
    pthread_setname_np(pthread_self(), "hccl-aicpu");
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    int64_t last_needed = now_ns(), last_attended = last_needed;
    uint64_t submissions = 0;
    while (!stopping) {
        int64_t now = now_ns();
        if (has_calls() || submissions != engine_load.submissions) {
            submissions = engine_load.submissions;
            last_needed = now;
        }
        if (engine_load.waiting_threads || !has_calls()) {
            last_attended = now;
        } else if (engine_load.aicpu_calls || now - last_attended > ADOPTS_AFTER) {
            work();
            last_needed = last_attended = now = now_ns();
        }
        if (now - last_needed < STAYS_ALERT) {
            doze(LOOK_INTERVAL);
        } else {
            sleep_until_needed();
            last_needed = last_attended = now_ns();
        }
    }
    return unused;
}

void aicpu_wake(bool at_once) {
    engine_load.submissions++;
    if (alert && !at_once) {
        return;
    }
    pthread_mutex_lock(&mutex);
    if (!running && !stopping) {
        running = alert = start_thread_without_signals(&thread, serve);
    }
    summoned = true;
    pthread_cond_signal(&work_arrived);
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
    pthread_cond_signal(&work_arrived);
    pthread_mutex_unlock(&mutex);
    if (was_running) {
        pthread_join(thread, NULL);
    }
}
