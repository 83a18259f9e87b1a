/* Tells a stalled peer where this rank is. It is in C because the answer is needed most when no
   Python can run: while the application holds the GIL, and inside MPI_Finalize. What the answers
   mean is worked out in hccl_mpi/runtime/faults. */
#include "engine/control.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/batch.h"
#include "engine/progress.h"
#include "engine/pthread_tools.h"
#include "engine/queues.h"
#include "mpi/outbox.h"
#include "state/journal.h"
#include "state/registry.h"
#include "transport/transports.h"

static const int64_t CHECK_INTERVAL = 100 * MILLISECOND;

static hccl_comm *comm_with_key(uint64_t key) {
    hccl_comm *comm = registry.comms;
    while (comm && comm->journal.key != key) {
        comm = comm->next;
    }
    return comm;
}

static void send_to_peer(hccl_comm *comm, int peer, int tag, const void *message, size_t bytes) {
    const hccl_comm_settings *settings = &comm->settings;
    outbox_send(settings->fabric->control, settings->peers[peer].rank, tag, message, bytes);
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
    send_to_peer(comm, peer, HCCL_QUERY, &query, sizeof query);
    engine_unlock();
}

void hccl_send_notification(hccl_comm *comm, int peer, const void *message, size_t bytes) {
    engine_lock();
    send_to_peer(comm, peer, HCCL_NOTIFICATION, message, bytes);
    engine_unlock();
}

static void answer(const hccl_query *query, hccl_handle control, bool leaving) {
    hccl_comm *comm = comm_with_key(query->key);
    const length_table *lengths = comm ? journal_lengths(comm, query->call) : NULL;
    size_t length_bytes = lengths ? 2 * lengths->length * sizeof *lengths->rows : 0;
    hccl_answer *reply = calloc(1, sizeof *reply + length_bytes);
    if (!reply) {
        return;
    }
    hccl_journal *journal = &reply->journal;
    if (comm) {
        journal_copy(journal, &comm->journal);
        bool has_left = leaving && comm->status.state != HCCL_FAILED;
        journal->state = has_left ? HCCL_LEFT : comm->status.state;
        if (query->asks_all && query->rank != comm->settings.rank) {
            comm->all_asked_ns = now_ns();
        }
    } else if (freed_comm(query->key)) {
        journal_copy(journal, &freed_comm(query->key)->journal);
    } else {
        journal->key = query->key;
        journal->state = HCCL_UNKNOWN;
    }
    if (lengths) {
        reply->table_length = lengths->length;
        memcpy(reply + 1, lengths->rows, length_bytes);
    }
    reply->serial = query->serial;
    reply->leaving = leaving;
    reply->in_any_call = registry.busy_comms != NULL;
    if (comm && query->rank != comm->settings.rank && comm->status.state == HCCL_READY) {
        FOR_EACH_TRANSPORT(unblock, comm, query->rank, query->lacks_context);
    }
    outbox_send(control, query->reply_to, HCCL_ANSWER, reply, sizeof *reply + length_bytes);
    free(reply);
}

void answer_queries(bool leaving) {
    for (hccl_fabric *fabric = registry.fabrics; fabric; fabric = fabric->next) {
        /* A probe may only bring a message in, and leave it to the next one to find it. */
        for (int misses = 0; misses < 3;) {
            void *query;
            if (!mpi_take(HCCL_QUERY, fabric->control, &query) && query) {
                answer(query, fabric->control, leaving);
            } else {
                misses++;
            }
            free(query);
        }
    }
    outbox_is_delivered();
}

void hccl_answer_queries(void) {
    engine_lock();
    answer_queries(false);
    engine_unlock();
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
        engine_lock();
        if (registry.busy_comms || may_poll_in_background()) {
            answer_queries(false);
            needed = needs_python();
        }
        hurried = engine_failed_lately();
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
                .batch_progress = comm->batch_progress,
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
