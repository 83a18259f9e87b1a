/* The engine lock guards the bookkeeping of all communicators and transports. It is let go for
   whatever can take long: kernels, copies, users' ops, MPI's transfers and sleeps. Never wait for
   it while holding the GIL. */
#pragma once

#include "state/comm.h"

/* A thread may take it again: MPI can run a Python finalizer inside a control message. */
void engine_lock(void);
bool engine_try_lock(void);
void engine_unlock(void);

/* In the child of a fork, which has none of the other threads that may have held it. */
void engine_reset_lock(void);

/* Below this, letting go of the lock would cost about as much as the copy. */
enum { LONG_COPY_BYTES = 4 << 10 };

/* Claims the communicator, lets go of the lock and returns true; or, unless `is_long`, nothing. */
static inline bool begin_unlocked(hccl_comm *comm, bool is_long) {
    if (is_long) {
        comm->is_claimed = true;
        comm->claimant = pthread_self();
        engine_unlock();
    }
    return is_long;
}

static inline void end_unlocked(hccl_comm *comm, bool began) {
    if (began) {
        engine_lock();
        comm->is_claimed = false;
    }
}

/* Runs statements that touch only the data of the communicator's own calls. */
#define UNLOCKED_IF(is_long, comm, ...)                \
    do {                                               \
        bool unlocked = begin_unlocked(comm, is_long); \
        __VA_ARGS__;                                   \
        end_unlocked(comm, unlocked);                  \
    } while (0)

#define UNLOCKED(comm, ...) UNLOCKED_IF(true, comm, __VA_ARGS__)
#define UNLOCKED_COPY(comm, bytes, ...) UNLOCKED_IF((bytes) >= LONG_COPY_BYTES, comm, __VA_ARGS__)
