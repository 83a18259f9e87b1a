/* The one request. It owns all that its call reads and writes, and outlives its last user for as
   long as the engine or MPI may touch that. */
#pragma once

#include "call/held_resources.h"
#include "call/python_callbacks.h"
#include "call/recent_calls.h"

typedef struct request {
    hccl_call call;
    communicator *comm;
    hccl_reason reason; /* If MPI runs the call. `call` then only compares the signatures. */
    bool needs_gil;     /* To release what it holds. */
    uint64_t key;       /* The communicator's at the start. Resuming changes it. */
    held_resources held;
    /* Counting a use of the plan takes an atomic exchange, which waits until the call's messages
       have reached the other cores. A small call that ends at once does without. */
    bool may_borrow_plan;
    plan_entry *borrowed_plan;
    /* The rest is not set in a blocking call's, which lies on the stack. */
    int uses; /* The table's mutex guards it. */
    bool is_persistent, is_active;
    bool is_listed, is_kept_by_handle; /* Under `handle`. Else its Python object keeps it. */
    bool awaits_caller;                /* It was started, and no one has waited for it here. */
    hccl_handle handle;
    struct mpi_grequest *grequest;
    /* On an MPI with no sound persistent calls, this starts a nonblocking one as `running`. */
    bool (*start_in_mpi)(struct request *it);
    void *starter;
    hccl_handle running;
    struct request *next;
} request;

static inline void begin_blocking_request(request *it, communicator *comm, bool needs_gil) {
    it->comm = comm;
    it->reason = HCCL_RUNS_HERE;
    it->needs_gil = needs_gil;
    it->call.event = NULL;
    atomic_init(&it->call.outcome, CALL_IDLE);
    it->call.fast = it->may_borrow_plan = true;
    it->borrowed_plan = NULL;
    hold_nothing(&it->held);
}

/* Whether the engine has its call, and no wait has completed it. */
static inline bool runs_here(const request *it) { return it->is_active && !it->start_in_mpi; }

void end_blocking_request(request *it);

/* With one use. Returns NULL after refusing. */
request *new_request(communicator *comm, bool needs_gil);
/* Skips those that are NULL, and overwrites the list. */
void release_requests(request **requests, int count);
static inline void release_request(request *it) { release_requests(&it, 1); }
/* Frees the requests that have no user and have ended. */
void release_ended_requests(void);

/* Fills in the call, if one like it was made lately. The request holds nothing yet. */
bool recall_request(request *it, const call_key *key);

/* Starts a small blocking collective with no need to let go of the GIL, which takes a tenth of its
   time. Returns whether it has. Unless it is done at once, `await_request` must follow. */
bool submit_if_small(request *it);

/* ---- Python's front end lets go of the GIL for these ---- */

/* Runs it as a blocking call. */
bool run_request(request *it, python_access *ask);

/* Queues requests of one communicator as nonblocking calls. With `gets_handle` the last one is
   listed under a generalized request, which even MPI's own waits take. */
bool start_requests(request *const *requests, int count, bool gets_handle, python_access *ask);
/* Lists it under a handle that stays the same from start to start. */
bool make_persistent(request *it);
bool start_persistent(request *it, python_access *ask);
/* Tells the engine, once for each start, whether the caller came to wait for it here. */
void note_caller(request *it, bool waited_here);
/* The program has learnt that it ended, so the handle of a nonblocking call is freed. */
void finish_request(request *it);
/* Frees its handle. The call goes on. */
void free_handle(request *it);

/* It is quick, and may rarely say so of one of MPI's own. */
bool is_listed(hccl_handle handle);
/* Gives a use of the request that each of MPI's handles stands for, or NULL. Returns how many. */
int find_requests(const void *handles, int count, request **found);
/* The index of the first handle whose call has ended here and has yet to be completed, or -1. */
int find_ended_request(const void *handles, int count);
