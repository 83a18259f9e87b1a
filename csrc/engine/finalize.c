/* A rank that ends keeps answering until all have ended, so that a peer which waits for it gets an
   error in place of a hang. Then all take in what is left, which MPI_Finalize may wait for, and
   compare their calls: where every rank only sent, no one has waited, and so no one has asked. */
#include "engine/finalize.h"

#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/control.h"
#include "engine/progress.h"
#include "engine/queues.h"
#include "mpi/outbox.h"
#include "mpi/pmpi.h"
#include "observe/last_report.h"
#include "observe/survey.h"
#include "observe/threads.h"
#include "state/journal.h"
#include "state/registry.h"
#include "transport/transports.h"

enum { MOST_LAST_STEPS = 2 };

static struct {
    double limit_seconds; /* 0 for none. */
    int64_t began_ns;
    char *mismatch_note;
    bool all_have_ended, is_forked_child;
    _Atomic bool is_over;
    void (*last_steps[MOST_LAST_STEPS])(void);
    int last_step_count;
    void (*while_waiting)(bool all_have_ended);
} ending;

void after_last_barrier(void (*step)(void)) { ending.last_steps[ending.last_step_count++] = step; }

void hccl_limit_finalize(double seconds) { ending.limit_seconds = seconds; }

void hccl_set_mismatch_note(const char *text) { ending.mismatch_note = strdup(text); }

static void discard(int tag, hccl_handle comm) {
    void *message;
    while (!mpi_take(MPI_ANY, tag, comm, &message, NULL) && message) {
        free(message);
    }
}

static void serve_peers(void) {
    engine_lock();
    answer_queries(true);
    engine_unlock();
    for (hccl_fabric *fabric = registry.fabrics; fabric; fabric = fabric->next) {
        discard(HCCL_ANSWER, fabric->control);
        discard(HCCL_NOTIFICATION, fabric->control);
    }
}

static void discard_everything(void) {
    for (hccl_fabric *fabric = registry.fabrics; fabric; fabric = fabric->next) {
        discard(MPI_ANY, fabric->data);
        for (int tag = HCCL_QUERY; tag <= HCCL_NOTIFICATION; tag++) {
            discard(tag, fabric->control);
        }
    }
    serve_surveys();
    engine_lock();
    outbox_has_delivered(NULL);
    engine_unlock();
}

static void nap_or_abort(int64_t idle_ns) {
    if (ending.while_waiting) {
        ending.while_waiting(ending.all_have_ended);
    }
    if (ending.limit_seconds && now_ns() - ending.began_ns > ending.limit_seconds * SECOND) {
        fprintf(stderr,
                "hccl_mpi: ending the job, because this rank stopped after an error and others "
                "have not finished within %g s\n",
                ending.limit_seconds);
        hccl_report_failure();
        PMPI(Abort, registry.fabrics->control, 1);
    }
    nap(smaller(idle_ns / 32, MILLISECOND));
}

static void wait_until(bool (*is_over)(const hccl_waiter *)) {
    hccl_waiter waiter = {NULL, is_over, nap_or_abort, INT64_MAX, 0};
    if (!is_over(&waiter)) {
        progress_until_over(&waiter, INT64_MAX);
    }
}

static bool barrier_is_over(const hccl_waiter *unused) {
    (void)unused;
    bool is_over = true;
    for (hccl_fabric *fabric = registry.fabrics; fabric && is_over; fabric = fabric->next) {
        mpi_test(&fabric->barrier, &is_over);
    }
    ending.all_have_ended ? discard_everything() : serve_peers();
    return is_over;
}

/* The barrier also combines the ranks' checksums. A fabric that joins jobs has only one, which a
   rank may enter long before it ends. */
void enter_last_barrier(hccl_fabric *fabric) {
    if (!(fabric->joins_jobs && fabric->has_entered_barrier)) {
        fabric->has_entered_barrier = true;
        mpi_ixor(&fabric->checksum, &fabric->total, sizeof fabric->total, fabric->control,
                 &fabric->barrier);
    }
}

static void meet_all(void) {
    for (hccl_fabric *fabric = registry.fabrics; fabric; fabric = fabric->next) {
        enter_last_barrier(fabric);
    }
    wait_until(barrier_is_over);
}

/* Ends the calls that nobody awaits any more. Returns whether MPI is done with all they sent. */
static bool is_drained(const hccl_waiter *unused) {
    (void)unused;
    discard_everything();
    engine_lock();
    bool drained = outbox_has_delivered(NULL);
    for (hccl_comm *comm = registry.comms; comm; comm = comm->next) {
        engine_fail(comm);
        drained &= transports_drain(comm);
    }
    engine_unlock();
    return drained;
}

static void sum_checksums(void) {
    engine_lock();
    for (hccl_comm *comm = registry.comms; comm; comm = comm->next) {
        journal_add_to_checksum(comm, &comm->settings.fabric->checksum);
    }
    engine_unlock();
}

static void exit_with_failure(void) {
    fflush(NULL);
    _exit(EXIT_FAILURE);
}

static void compare_checksums(void) {
    bool differed = false;
    for (hccl_fabric *fabric = registry.fabrics; fabric; fabric = fabric->next) {
        differed |= !fabric->joins_jobs && fabric->total.calls && !fabric->total.inconclusive;
    }
    if (differed) {
        fprintf(stderr, "hccl_mpi: ranks disagreed in calls that no one waited for%s\n",
                ending.mismatch_note ? ending.mismatch_note : "");
        atexit(exit_with_failure); /* The program may go on after MPI_Finalize. */
    }
}

/* MPI would else wait for them, or talk to processes that have ended. */
static void disconnect_other_jobs(void) {
    for (hccl_fabric *fabric = registry.fabrics; fabric; fabric = fabric->next) {
        if (fabric->joins_jobs) {
            mpi_free_comm(fabric->data);
            mpi_free_comm(fabric->control);
        }
    }
}

static void finalize(hccl_handle comm_self) {
    (void)comm_self;
    if (ending.is_forked_child) {
        return;
    }
    ending.began_ns = now_ns();
    engine_lock();
    engine_forget_requests();
    engine_unlock();
    end_profile();
    observed_call observed = enter_call("Finalize", (uintptr_t)__builtin_return_address(0));
    wait_description wait = {.since_ns = ending.began_ns};
    add_operation(&wait, (operation){.kind = AWAITS_END_OF_JOB});
    wait.frame_count = backtrace(wait.frames, MOST_FRAMES);
    publish_wait(&wait);
    meet_all();
    ending.all_have_ended = true;
    report_end_of_job();
    sum_checksums();
    wait_until(is_drained);
    meet_all();
    discard_everything();
    for (int i = 0; i < ending.last_step_count; i++) {
        ending.last_steps[i]();
    }
    leave_call(observed); /* Only now, so that the board's last text has it. */
    compare_checksums();
    disconnect_other_jobs();
    ending.is_over = true;
}

void finalize_without_mpi(void (*while_waiting)(bool all_have_ended)) {
    ending.while_waiting = while_waiting;
    finalize(mpi.comm_self);
}

bool hccl_has_finalized(void) {
    return atomic_load_explicit(&ending.is_over, memory_order_relaxed);
}

/* The child is no rank, and the state that it has copied may be in the middle of a change. */
static void after_fork(void) {
    ending.is_forked_child = true;
    engine_reset_lock();
}

bool is_forked_child(void) { return ending.is_forked_child; }

bool prepare_finalize(void) {
    int keyval = 0;
    return !hccl_when_freed(mpi.comm_self, &keyval, finalize) &&
           !pthread_atfork(NULL, NULL, after_fork);
}
