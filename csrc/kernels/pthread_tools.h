#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>

#include "kernels/common.h"

static inline void wait_at_most(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                int64_t nanoseconds) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    int64_t total = end.tv_nsec + larger(nanoseconds, 0);
    end = (struct timespec){end.tv_sec + total / SECOND, total % SECOND};
    pthread_cond_timedwait(condition, mutex, &end);
}

/* The monitor knows the library's own threads by it. */
#define OWN_THREAD_PREFIX "hccl:"

static inline void name_own_thread(const char *job) {
    char name[16] = OWN_THREAD_PREFIX;
    pthread_setname_np(pthread_self(), strncat(name, job, sizeof name - sizeof OWN_THREAD_PREFIX));
}

/* Signals then reach the application's own threads. */
static inline bool start_thread_without_signals(pthread_t *thread, void *(*body)(void *),
                                                void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = !pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}
