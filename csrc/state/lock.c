#include "state/lock.h"

#include <sched.h>

/* A ticket lock, because a thread that polls would starve the others of a mutex. */
static struct {
    _Atomic unsigned next_ticket, now_serving;
    _Atomic pthread_t owner;
    int times_retaken;
} lock;

void engine_lock(void) {
    pthread_t self = pthread_self();
    if (atomic_load_explicit(&lock.owner, memory_order_relaxed) == self) {
        lock.times_retaken++;
        return;
    }
    unsigned ticket = atomic_fetch_add_explicit(&lock.next_ticket, 1, memory_order_relaxed);
    while (atomic_load_explicit(&lock.now_serving, memory_order_acquire) != ticket) {
        sched_yield();
    }
    atomic_store_explicit(&lock.owner, self, memory_order_relaxed);
}

bool engine_try_lock(void) {
    unsigned ticket = atomic_load_explicit(&lock.now_serving, memory_order_acquire);
    bool is_free = atomic_compare_exchange_strong(&lock.next_ticket, &ticket, ticket + 1);
    if (is_free) {
        atomic_store_explicit(&lock.owner, pthread_self(), memory_order_relaxed);
    }
    return is_free;
}

void engine_unlock(void) {
    if (lock.times_retaken) {
        lock.times_retaken--;
        return;
    }
    atomic_store_explicit(&lock.owner, 0, memory_order_relaxed);
    unsigned served = atomic_load_explicit(&lock.now_serving, memory_order_relaxed);
    atomic_store_explicit(&lock.now_serving, served + 1, memory_order_release);
}

void engine_reset_lock(void) {
    lock.now_serving = lock.next_ticket;
    lock.owner = 0;
    lock.times_retaken = 0;
}
