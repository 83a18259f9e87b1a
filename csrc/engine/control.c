/* Tells a stalled peer where this rank is. It is in C because the answer is needed most when no
   Python can run: while the application holds the GIL, and inside MPI_Finalize. What the answers
   mean is worked out in hccl_mpi/runtime/faults. */
#include "engine/control.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/batch.h"
#include "engine/progress.h"
#include "engine/queues.h"
#include "kernels/pthread_tools.h"
#include "mpi/outbox.h"
#include "observe/survey.h"
#include "state/journal.h"
#include "state/registry.h"
#include "transport/transports.h"

static const int64_t CHECK_INTERVAL = 100 * MILLISECOND;

static bool owes_survey_answer;

static hccl_comm *comm_with_key(uint64_t key) {
    hccl_comm *comm = registry.comms;
    while (comm && comm->journal.key != key) {
        comm = comm->next;
    }
    return comm;
}

void hccl_send_query(hccl_comm *comm, int peer, uint64_t call, uint64_t serial, bool asks_all) {
    engine_lock();
    hccl_query query = {
        .key = comm->journal.key,
        .call = call,
        .serial = serial,
        .rank = comm->settings.rank,
        .reply_to = comm->settings.peers[comm->settings.rank].rank,
        .asks_all = asks_all,
        .lacks_context = awaits_context(comm, peer),
    };
    outbox_send(comm->settings.fabric->control, comm->settings.peers[peer].rank, HCCL_QUERY, &query,
                sizeof query, false, NULL);
    engine_unlock();
}

void hccl_send_notification(hccl_fabric *fabric, int rank, const void *message, size_t bytes) {
    engine_lock();
    outbox_send(fabric->control, rank, HCCL_NOTIFICATION, message, bytes, false, NULL);
    engine_unlock();
}

static void answer(const hccl_query *query, hccl_handle control, bool leaving) {
    hccl_comm *comm = comm_with_key(query->key);
    const comm_remains *remains = comm ? NULL : freed_comm(query->key);
    const length_table *lengths = comm ? journal_lengths(comm, query->call) : NULL;
    const length_table *edges = comm ? comm->edges : remains ? remains->edges : NULL;
    int length_count = lengths ? 2 * lengths->length : 0, edge_count = edges ? edges->length : 0;
    size_t bytes = sizeof(hccl_answer) + (length_count + edge_count) * sizeof(int64_t);
    hccl_answer *reply = calloc(1, bytes);
    if (!reply) {
        return;
    }
    hccl_journal *journal = &reply->journal;
    journal->key = query->key;
    journal->state = HCCL_UNKNOWN;
    if (remains) {
        memcpy(journal, remains->journal, remains->journal_bytes);
    }
    if (comm) {
        memcpy(journal, &comm->journal, journal_bytes(&comm->journal));
        bool has_left = leaving && comm->status.state != HCCL_FAILED;
        journal->state = has_left ? HCCL_LEFT : comm->status.state;
        if (query->asks_all && query->rank != comm->settings.rank) {
            comm->all_asked_ns = now_ns();
        }
    }
    int64_t *rows = (int64_t *)(reply + 1);
    for (int i = 0; i < length_count + edge_count; i++) {
        rows[i] = i < length_count ? lengths->rows[i] : edges->rows[i - length_count];
    }
    reply->table_length = length_count / 2;
    reply->edge_count = edges ? edge_count : -1;
    reply->serial = query->serial;
    reply->leaving = leaving;
    reply->in_any_call = registry.busy_comms != NULL;
    if (comm && query->rank != comm->settings.rank && comm->status.state == HCCL_READY) {
        FOR_EACH_TRANSPORT(unblock, comm, query->rank, query->lacks_context);
    }
    outbox_send(control, query->reply_to, HCCL_ANSWER, reply, bytes, false, NULL);
    free(reply);
}

void answer_queries(bool leaving) {
    for (hccl_fabric *fabric = registry.fabrics; fabric; fabric = fabric->next) {
        /* A probe may only bring a message in, and leave it to the next one to find it. */
        for (int misses = 0; misses < 3;) {
            void *query;
            if (!mpi_take(MPI_ANY, HCCL_QUERY, fabric->control, &query, NULL) && query) {
                answer(query, fabric->control, leaving);
            } else {
                misses++;
            }
            free(query);
        }
        FOR_EACH_TRANSPORT(tend, fabric);
    }
    for (hccl_comm *comm = registry.comms; comm; comm = comm->next) {
        if (comm->status.state == HCCL_FAILED && !is_busy(comm)) {
            FOR_EACH_TRANSPORT(clean_up, comm);
            comm->has_drained = transports_drain(comm);
        }
    }
    owes_survey_answer = serve_surveys();
    outbox_has_delivered(NULL);
}

void hccl_answer_queries(void) {
    engine_lock();
    answer_queries(false);
    engine_unlock();
}

bool has_notification(void) {
    bool found = false;
    engine_lock();
    for (hccl_fabric *fabric = registry.fabrics; fabric && !found; fabric = fabric->next) {
        mpi_iprobe(MPI_ANY, HCCL_NOTIFICATION, fabric->control, &found);
    }
    engine_unlock();
    return found;
}

/* ---- The watchdog thread, while all is well ---- */

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t stopped;
    bool is_over;
} watchdog = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false};

static bool needs_python(void) {
    bool needed = false;
    for (hccl_comm *comm = registry.busy_comms; comm; comm = comm->next_busy) {
        uint64_t progress = comm->journal.progress + comm->batch_progress;
        needed |= comm->progress_at_last_check == progress;
        comm->progress_at_last_check = progress;
    }
    for (hccl_fabric *fabric = registry.fabrics; fabric && !needed; fabric = fabric->next) {
        mpi_iprobe(MPI_ANY, MPI_ANY, fabric->control, &needed);
    }
    return needed;
}

bool hccl_watchdog_sleep(void) {
    for (bool needed = false, hurried = false; !needed;) {
        pthread_mutex_lock(&watchdog.mutex);
        if (!watchdog.is_over) {
            wait_at_most(&watchdog.stopped, &watchdog.mutex,
                         hurried ? MILLISECOND : CHECK_INTERVAL);
        }
        bool is_over = watchdog.is_over;
        pthread_mutex_unlock(&watchdog.mutex);
        if (is_over) {
            return false;
        }
        /* These may wait for the dynamic loader, so they come before the lock. */
        bool may_enter_mpi = mpi_progress_is_thread_safe(), may_poll = may_poll_in_background();
        engine_lock();
        if (may_poll || (may_enter_mpi && registry.busy_comms)) {
            answer_queries(false);
            needed = needs_python();
        }
        hurried = engine_failed_lately() || (owes_survey_answer && may_poll);
        engine_unlock();
    }
    return true;
}

void hccl_stop_watchdog(void) {
    pthread_mutex_lock(&watchdog.mutex);
    watchdog.is_over = true;
    pthread_cond_signal(&watchdog.stopped);
    pthread_mutex_unlock(&watchdog.mutex);
}

/* The slice loop tries the first open transfer of a lane at every look. */
int find_blocker(const hccl_comm *comm) {
    for (int number = 0; comm->running && number < comm->run.lane_count; number++) {
        const hccl_lane *lane = &comm->run.lanes[number];
        for (int i = 0; is_in_round(lane) && i < transfer_count(lane); i++) {
            hccl_transfer_state state = lane->transfers[i].state;
            if (state == TRANSFER_PENDING || state == TRANSFER_IN_FLIGHT) {
                return lane->transfers[i].message->peer;
            }
        }
    }
    return -1;
}

int hccl_list_activity(hccl_activity *activities, int room) {
    int count = 0;
    engine_lock();
    for (hccl_comm *comm = registry.busy_comms; comm; comm = comm->next_busy) {
        const hccl_call *batch = first_open_batch(comm);
        if ((comm->running || batch) && count++ < room) {
            int64_t called = comm->all_asked_ns;
            activities[count - 1] = (hccl_activity){
                .key = comm->journal.key,
                .call = comm->journal.started,
                .progress = comm->journal.progress,
                .since_all_were_asked = called ? (double)(now_ns() - called) / SECOND : INFINITY,
                .timeout = comm->running ? comm->running->arguments.timeout : 0,
                .batch_progress = comm->batch_progress,
                .looks = comm->looks,
                .blocker = find_blocker(comm),
                .in_collective = comm->running && !comm->in_user_op,
                .in_batch = batch,
                .batch = batch ? batch->arguments.signature.collective : 0,
            };
        }
    }
    engine_unlock();
    return count;
}

void hccl_list_awaited(hccl_comm *comm, bool *awaited) {
    engine_lock();
    for (int number = 0; comm->running && number < comm->run.lane_count; number++) {
        const hccl_lane *lane = &comm->run.lanes[number];
        for (int i = 0; is_in_round(lane) && i < transfer_count(lane); i++) {
            awaited[lane->transfers[i].message->peer] |= lane->transfers[i].state != TRANSFER_DONE;
        }
    }
    for (int peer = 0; peer < comm->settings.size; peer++) {
        awaited[peer] |= transports_await(comm, peer);
    }
    engine_unlock();
}
