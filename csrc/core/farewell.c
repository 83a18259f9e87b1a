/* A rank that ends keeps answering until all have ended, so that a peer which waits for it gets an
   error in place of a hang. Then all take in what is left, which MPI_Finalize may wait for, and
   compare their calls: where every rank only sent, no one has waited, and so no one has asked. */
#include "farewell.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm.h"
#include "control.h"
#include "engine.h"
#include "fabric.h"
#include "link_p2p.h"
#include "mpi_calls.h"

static double patience_seconds; /* 0 for no limit. */
static int64_t began_ns;
static char *last_words;

void hccl_limit_farewell(double seconds) { patience_seconds = seconds; }

void hccl_set_last_words(const char *text) { last_words = strdup(text); }

static void discard(int tag, hccl_handle comm) {
    void *message;
    while (!mpi_take(tag, comm, &message) && message) {
        free(message);
    }
}

static void serve_peers(void) {
    engine_lock();
    answer_questions(true);
    engine_unlock();
    for (hccl_fabric *fabric = all_fabrics(); fabric; fabric = fabric->next) {
        discard(HCCL_ANSWER, fabric->control);
        discard(HCCL_NOTICE, fabric->control);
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
    if (patience_seconds && waited > patience_seconds * SECOND) {
        fprintf(stderr,
                "hccl_mpi: ending the job, because this rank stopped after an error and others "
                "have not finished within %g s\n",
                patience_seconds);
        mpi_abort(all_fabrics()->control, 1);
    }
    meanwhile();
    if (!hccl_advance()) {
        nap(smaller(waited / 32, MILLISECOND));
    }
}

static void meet_all(void (*meanwhile)(void)) {
    for (hccl_fabric *fabric = all_fabrics(); fabric; fabric = fabric->next) {
        mpi_ixor(&fabric->tally, &fabric->total, sizeof fabric->total, fabric->control,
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
    bool settled = letters_are_delivered();
    for (hccl_comm *comm = all_comms(); comm; comm = comm->next) {
        engine_fail(comm);
        settled &= p2p_test_orphans(comm);
    }
    engine_unlock();
    return settled;
}

static void close_accounts(void) {
    engine_lock();
    for (hccl_comm *comm = all_comms(); comm; comm = comm->next) {
        journal_tally(comm, &comm->settings.fabric->tally);
    }
    engine_unlock();
}

static void exit_with_failure(void) {
    fflush(NULL);
    _exit(EXIT_FAILURE);
}

static void judge_tallies(void) {
    bool differed = false;
    for (hccl_fabric *fabric = all_fabrics(); fabric; fabric = fabric->next) {
        differed |= fabric->total.calls && !fabric->total.doubt;
    }
    if (differed) {
        fprintf(stderr, "hccl_mpi: ranks disagreed in calls that no one waited for%s\n",
                last_words ? last_words : "");
        atexit(exit_with_failure); /* The program may go on after MPI_Finalize. */
    }
}

void say_farewell(void) {
    began_ns = now_ns();
    engine_lock();
    engine_forget_requests();
    engine_unlock();
    meet_all(serve_peers);
    close_accounts();
    while (!wind_up()) {
        linger(discard_everything);
    }
    meet_all(discard_everything);
    discard_everything();
    judge_tallies();
}
