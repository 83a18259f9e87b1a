#include "engine/departure.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/finalize.h"
#include "kernels/pthread_tools.h"
#include "mpi/outbox.h"
#include "observe/last_report.h"
#include "observe/profile.h"
#include "state/lock.h"
#include "state/registry.h"

enum { FAREWELL_TAG = 0 };
static const int64_t TIME_FOR_FAREWELLS = SECOND, TIME_FOR_LAST_STEPS = 60 * SECOND;

static struct {
    hccl_handle comm;
    int rank, size, status;
    double seconds, longest_seconds;
    int64_t wait_ends_ns;
    _Atomic bool has_receivers;
} departure;

void hccl_stay_for_receivers(void) { departure.has_receivers = true; }

bool hccl_has_said_farewell(int rank) {
    bool found = false;
    mpi_iprobe(rank, FAREWELL_TAG, departure.comm, &found);
    return found;
}

static void *exit_later(void *deadline_ns) {
    name_own_thread("exit");
    while (now_ns() < *(int64_t *)deadline_ns) {
        nap(100 * MILLISECOND);
    }
    _exit(departure.status);
}

/* Some MPIs never return from a send to a process that is gone. */
static void exit_at_the_latest(int64_t deadline_ns) {
    int64_t *kept = malloc(sizeof *kept);
    if (kept) {
        *kept = deadline_ns;
        start_thread_without_signals(&(pthread_t){0}, exit_later, kept);
    }
}

static void leave_alone(void) {
    int64_t deadline = now_ns() + TIME_FOR_FAREWELLS;
    exit_at_the_latest(deadline + TIME_FOR_FAREWELLS);
    bool is_first = !hccl_has_said_farewell(MPI_ANY);
    engine_lock();
    for (int peer = 0; is_first && peer < departure.size; peer++) {
        if (peer != departure.rank) {
            outbox_send(departure.comm, peer, FAREWELL_TAG, "", 0, false, NULL);
        }
    }
    while (!outbox_has_delivered(NULL) && now_ns() < deadline) {
        nap(MILLISECOND);
    }
    engine_unlock();
}

static void leave_if_waiting_in_vain(bool all_have_ended) {
    if (hccl_has_said_farewell(MPI_ANY) || (!all_have_ended && now_ns() > departure.wait_ends_ns)) {
        leave_alone();
        _exit(departure.status);
    }
}

void hccl_depart(int status) {
    if (!registry.fabrics || is_forked_child() || hccl_has_finalized()) {
        return;
    }
    fflush(NULL);
    departure.status = status;
    if (status != EXIT_SUCCESS) {
        hccl_report_failure();
        leave_alone();
        return;
    }
    bool is_needed = hccl_is_profiling() || departure.has_receivers;
    double seconds = is_needed ? departure.longest_seconds : departure.seconds;
    departure.wait_ends_ns = now_ns() + seconds * SECOND;
    exit_at_the_latest(departure.wait_ends_ns + TIME_FOR_LAST_STEPS);
    leave_if_waiting_in_vain(false);
    finalize_without_mpi(leave_if_waiting_in_vain);
}

static void depart_in_exit(int status, void *unused) {
    (void)unused;
    hccl_depart(status);
}

void hccl_depart_at_exit(hccl_handle comm, int rank, int size, double seconds,
                         double longest_seconds) {
    departure.comm = comm;
    departure.rank = rank;
    departure.size = size;
    departure.seconds = seconds;
    departure.longest_seconds = longest_seconds;
    on_exit(depart_in_exit, NULL); /* Unlike atexit, here or in Python, it tells the status. */
}
