/* Tells a stalled peer where this rank is. It is in C because the answer is needed most when no
   Python can run: while the application holds the GIL, and inside MPI_Finalize. What the answers
   mean is worked out in hccl_mpi/diagnosis. */
#include "control.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm.h"
#include "engine.h"
#include "farewell.h"
#include "journal.h"
#include "link_p2p.h"
#include "link_shm.h"
#include "mpi_calls.h"
#include "pthread_tools.h"

static const int64_t WATCH_INTERVAL = 100 * MILLISECOND;

typedef struct letter {
    hccl_handle request;
    struct letter *next;
    int64_t body[];
} letter;

static hccl_fabric *fabrics;
static letter *undelivered;

hccl_fabric *all_fabrics(void) { return fabrics; }

bool hccl_add_fabric(hccl_handle data, hccl_handle control) {
    hccl_fabric *fabric = malloc(sizeof *fabric);
    if (!fabric) {
        return false;
    }
    engine_lock();
    bool ready = fabrics || !mpi_before_finalize(say_farewell);
    *fabric = (hccl_fabric){.data = data, .control = control, .next = fabrics};
    fabrics = fabric;
    engine_unlock();
    return ready;
}

void close_account(const hccl_comm *comm) {
    for (hccl_fabric *fabric = fabrics; fabric; fabric = fabric->next) {
        if (fabric->control == comm->settings.control) {
            journal_tally(comm, &fabric->tally);
        }
    }
}

static hccl_comm *comm_with_key(uint64_t key) {
    hccl_comm *comm = all_comms();
    while (comm && comm->journal.key != key) {
        comm = comm->next;
    }
    return comm;
}

static void post(letter *sent, size_t bytes, hccl_handle control, int peer, int tag) {
    if (mpi_isend(sent->body, bytes, peer, tag, control, false, &sent->request)) {
        free(sent);
    } else {
        sent->next = undelivered;
        undelivered = sent;
    }
}

void hccl_send_control(hccl_handle control, int peer, hccl_control_tag tag, const void *message,
                       size_t bytes) {
    letter *sent = malloc(sizeof *sent + bytes);
    if (sent) {
        memcpy(sent->body, message, bytes);
        engine_lock();
        post(sent, bytes, control, peer, tag);
        engine_unlock();
    }
}

bool letters_are_delivered(void) {
    for (letter **link = &undelivered; *link;) {
        letter *sent = *link;
        bool done;
        mpi_test(&sent->request, &done);
        if (done) {
            *link = sent->next;
            free(sent);
        } else {
            link = &sent->next;
        }
    }
    return !undelivered;
}

static void answer(const hccl_question *question, hccl_handle control, bool leaving) {
    hccl_comm *comm = comm_with_key(question->key);
    const int64_t *lengths = comm ? journal_lengths(comm, question->call) : NULL;
    size_t length_bytes = lengths ? 2 * comm->settings.size * sizeof *lengths : 0;
    letter *sent = calloc(1, sizeof *sent + sizeof(hccl_answer) + length_bytes);
    if (!sent) {
        return;
    }
    hccl_answer *reply = (hccl_answer *)sent->body;
    hccl_journal *journal = &reply->journal;
    if (comm) {
        *journal = comm->journal;
        bool has_left = leaving && comm->status.state != HCCL_FAILED;
        journal->state = has_left ? HCCL_LEFT : comm->status.state;
        if (question->roll_call && question->reply_to != comm->peers[comm->settings.rank].rank) {
            comm->roll_called_ns = now_ns();
        }
    } else if (freed_journal(question->key)) {
        *journal = *freed_journal(question->key);
    } else {
        *journal = (hccl_journal){.key = question->key, .state = HCCL_UNKNOWN};
    }
    if (lengths) {
        reply->table_length = comm->settings.size;
        memcpy(reply + 1, lengths, length_bytes);
    }
    reply->serial = question->serial;
    reply->leaving = leaving;
    reply->in_any_call = engine_busy_comms() != NULL;
    post(sent, sizeof *reply + length_bytes, control, question->reply_to, HCCL_ANSWER);
}

void answer_questions(bool leaving) {
    for (hccl_fabric *fabric = fabrics; fabric; fabric = fabric->next) {
        /* A probe may only bring a message in, and leave it to the next one to find it. */
        for (int misses = 0; misses < 3;) {
            void *question;
            if (!mpi_take(HCCL_QUESTION, fabric->control, &question) && question) {
                answer(question, fabric->control, leaving);
            } else {
                misses++;
            }
            free(question);
        }
    }
    letters_are_delivered();
}

void hccl_answer_questions(void) {
    engine_lock();
    answer_questions(false);
    engine_unlock();
}

/* ---- The watch ---- */

static pthread_mutex_t watch_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t watch_stopped = PTHREAD_COND_INITIALIZER;
static bool watch_is_over;

static bool needs_python(void) {
    bool needed = false;
    for (hccl_comm *comm = engine_busy_comms(); comm; comm = comm->next_busy) {
        needed |= comm->progress_at_last_watch == comm->journal.progress;
        comm->progress_at_last_watch = comm->journal.progress;
    }
    for (hccl_fabric *fabric = fabrics; fabric && !needed; fabric = fabric->next) {
        mpi_iprobe(MPI_ANY, fabric->control, &needed);
    }
    return needed;
}

bool hccl_keep_watch(void) {
    for (bool needed = false, hurried = false; !needed;) {
        pthread_mutex_lock(&watch_mutex);
        if (!watch_is_over) {
            wait_at_most(&watch_stopped, &watch_mutex, hurried ? MILLISECOND : WATCH_INTERVAL);
        }
        bool is_over = watch_is_over;
        pthread_mutex_unlock(&watch_mutex);
        if (is_over) {
            return false;
        }
        engine_lock();
        answer_questions(false);
        needed = needs_python();
        hurried = p2p_abandoned_lately();
        engine_unlock();
    }
    return true;
}

void hccl_stop_watch(void) {
    pthread_mutex_lock(&watch_mutex);
    watch_is_over = true;
    pthread_cond_signal(&watch_stopped);
    pthread_mutex_unlock(&watch_mutex);
}

int hccl_list_activity(hccl_activity *activities, int room) {
    int count = 0;
    engine_lock();
    for (hccl_comm *comm = engine_busy_comms(); comm; comm = comm->next_busy) {
        if (comm->run.call && count++ < room) {
            const hccl_journal *journal = &comm->journal;
            int64_t called = comm->roll_called_ns;
            activities[count - 1] =
                (hccl_activity){journal->key, journal->started, journal->progress,
                                called ? (double)(now_ns() - called) / SECOND : INFINITY};
        }
    }
    engine_unlock();
    return count;
}

void hccl_list_awaited(hccl_comm *comm, bool *awaited) {
    engine_lock();
    for (int number = 0; comm->run.call && number < comm->run.lane_count; number++) {
        const hccl_lane *lane = &comm->run.lanes[number];
        if (lane->phase == LANE_POSTING || lane->phase == LANE_DONE) {
            continue;
        }
        for (int i = 0; i < lane->round->receive_count + lane->round->send_count; i++) {
            awaited[lane->transfers[i].message->peer] |= lane->transfers[i].state != TRANSFER_DONE;
        }
    }
    for (int peer = 0; peer < comm->settings.size; peer++) {
        awaited[peer] |= shm_awaits_receipt(comm, peer);
    }
    engine_unlock();
}
