/* A rank that ends keeps answering until all have ended, so that a peer which waits for it gets an
   error in place of a hang. Then all take in what is left, which MPI_Finalize may wait for, and
   compare their calls: where every rank only sent, no one has waited, and so no one has asked. */
#include "finalize.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm.h"
#include "control.h"
#include "engine.h"
#include "fabric.h"
#include "mpi_calls.h"
#include "p2p.h"

static double limit_seconds; /* 0 for no limit. */
static int64_t began_ns;
static char *mismatch_note;

void hccl_limit_finalize(double seconds) { limit_seconds = seconds; }

void hccl_set_mismatch_note(const char *text) { mismatch_note = strdup(text); }

static void discard(int tag, hccl_handle comm) {
    void *message;
    while (!mpi_take(tag, comm, &message) && message) {
        free(message);
    }
}

static void serve_peers(void) {
    engine_lock();
    answer_queries(true);
    engine_unlock();
    for (hccl_fabric *fabric = all_fabrics(); fabric; fabric = fabric->next) {
        discard(HCCL_ANSWER, fabric->control);
        discard(HCCL_NOTIFICATION, fabric->control);
    }
}

static void discard_everything(void) {
    for (hccl_fabric *fabric = all_fabrics(); fabric; fabric = fabric->next) {
        discard(MPI_ANY, fabric->data);
        discard(MPI_ANY, fabric->control);
    }
}

static void linger(void (*meanwhile)(void)) {
    int64_t waited = now_ns() - began_ns;
    if (limit_seconds && waited > limit_seconds * SECOND) {
        fprintf(stderr,
                "hccl_mpi: ending the job, because this rank stopped after an error and others "
                "have not finished within %g s\n",
                limit_seconds);
        mpi_abort(all_fabrics()->control, 1);
    }
    meanwhile();
    if (!hccl_progress()) {
        nap(smaller(waited / 32, MILLISECOND));
    }
}

static void meet_all(void (*meanwhile)(void)) {
    for (hccl_fabric *fabric = all_fabrics(); fabric; fabric = fabric->next) {
        mpi_ixor(&fabric->checksum, &fabric->total, sizeof fabric->total, fabric->control,
                 &fabric->meeting);
    }
    for (hccl_fabric *fabric = all_fabrics(); fabric; fabric = fabric->next) {
        for (bool met = false; !mpi_test(&fabric->meeting, &met) && !met;) {
            linger(meanwhile);
        }
    }
}

/* Ends the calls that nobody awaits any more. Returns whether MPI is done with all they sent. */
static bool wind_up(void) {
    engine_lock();
    bool settled = control_messages_are_delivered();
    for (hccl_comm *comm = all_comms(); comm; comm = comm->next) {
        engine_fail(comm);
        settled &= p2p_test_orphans(comm);
    }
    engine_unlock();
    return settled;
}

static void sum_checksums(void) {
    engine_lock();
    for (hccl_comm *comm = all_comms(); comm; comm = comm->next) {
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
    for (hccl_fabric *fabric = all_fabrics(); fabric; fabric = fabric->next) {
        differed |= fabric->total.calls && !fabric->total.inconclusive;
    }
    if (differed) {
        fprintf(stderr, "hccl_mpi: ranks disagreed in calls that no one waited for%s\n",
                mismatch_note ? mismatch_note : "");
        atexit(exit_with_failure); /* The program may go on after MPI_Finalize. */
    }
}

void finalize(void) {
    began_ns = now_ns();
    engine_lock();
    engine_forget_requests();
    engine_unlock();
    meet_all(serve_peers);
    sum_checksums();
    while (!wind_up()) {
        linger(discard_everything);
    }
    meet_all(discard_everything);
    discard_everything();
    compare_checksums();
}
