/* What a rank tells others about its calls, and the watchdog that answers them. */
#pragma once

#include "state/comm.h"

typedef struct {
    uint64_t key, call, serial;
    int32_t rank, reply_to; /* The asker, in the communicator and in the fabric. */
    int32_t asks_all;
    int32_t lacks_context; /* A send of the asker's waits for this rank's context. */
} hccl_query;

/* If the call in query has counts per rank, two rows of `table_length` int64_t follow: the
   input and the output lengths by rank. For a neighbourhood collective they are each message's
   peer, complemented in a receive, and its length. In Gatherv and Scatterv, a receiver's first
   row has the complement of each length that a sender has told.

   Then come `edge_count` peers, as in the first row of any neighbourhood collective. It is -1 if
   there has been none. */
typedef struct {
    uint64_t serial;
    int32_t in_any_call, leaving, table_length, edge_count;
    hccl_journal journal;
} hccl_answer;

typedef struct {
    uint64_t key, call, progress;
    double since_all_were_asked; /* By a peer, in seconds. */
    double timeout;              /* Of the running call, or 0. */
    uint64_t batch_progress, looks;
    int blocker; /* A peer that the collective has looked for in vain, or -1. */
    bool in_collective, in_batch;
    hccl_collective batch; /* What to call the batch. */
} hccl_activity;

void hccl_answer_queries(void);
/* These two never wait. The answer will have the query's `serial`. */
void hccl_send_query(hccl_comm *comm, int peer, uint64_t call, uint64_t serial, bool asks_all);
void hccl_send_notification(hccl_fabric *fabric, int rank, const void *message, size_t bytes);
/* Answers queries until a call stalls or a message comes for Python; false once told to stop. */
bool hccl_watchdog_sleep(void);
void hccl_stop_watchdog(void);
/* Describes up to `room` communicators that are in a call, and returns how many there are. */
int hccl_list_activity(hccl_activity *activities, int room);
/* Sets `awaited[peer]` for each peer that the running call depends on now. */
void hccl_list_awaited(hccl_comm *comm, bool *awaited);

/* ---- From here on for C only ---- */

/* Needs the engine lock. With `leaving`, the answers say that this rank makes no more calls. */
void answer_queries(bool leaving);
/* Whether a peer has sent one, for Python to read. It takes the engine lock. */
bool has_notification(void);
/* This needs the lock. It gives a peer that the running collective has looked for in vain, or -1.
 */
int find_blocker(const hccl_comm *comm);
