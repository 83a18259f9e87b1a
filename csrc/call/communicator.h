/* A communicator, as all front ends share it. Making one from another runs no Python. */
#pragma once

#include "call/refusal.h"
#include "plan/mesh_plan.h"
#include "state/comm.h"

/* Why a call goes to MPI. `Reason` in result_codes.py has the words. */
typedef enum {
    HCCL_RUNS_HERE,
    HCCL_UNKNOWN_COMM,
    HCCL_NO_THREADS,
    HCCL_NO_KERNEL,
    HCCL_OTHER_PAIR,
    HCCL_OP_IS_SPLIT,
    HCCL_OP_LACKS_SCRATCH,
    HCCL_ON_FOREIGN_DEVICE,
    HCCL_INSIDE_FINALIZE,
    HCCL_FORTRAN_REQUEST,
    HCCL_REASON_COUNT
} hccl_reason;

#define HCCL_PLACE_LEVELS 3

typedef struct {
    int places[HCCL_PLACE_LEVELS]; /* The numbers of its die, host and pod. */
    int place_in_table; /* With a rank table, ranks with the same one stand alike in it. */
    bool has_threads; /* It has MPI_THREAD_MULTIPLE and a background thread. */
} hccl_member;

/* What a communicator that Python has set up shares with all that are made from it. */
typedef struct {
    hccl_comm_settings settings; /* The first one's, but for the engines. */
    const hccl_member *members;
    int die_count;
    /* By whether all ranks have threads, whether there is only one, and whether the call blocks. */
    hccl_engine engines[2][2][2];
    uint64_t planner; /* Families with the same one share their plans. */
    const hccl_rule *rules; /* For those on one host. */
    /* For a planner in a process of its own: its command, and what it must know. NULL for none. */
    char *const *planner_command;
    const char *pickled_planner;
    size_t pickled_bytes;
    bool keeps_plans, logs_calls, traces_calls, serves_compiled_code;
    bool has_open_mpis_fortran; /* On any rank. Its Alltoallw takes no request of ours. */
} hccl_family;

typedef enum { SAME_RANKS, SOME_RANKS, GROUPS_RANKS } constructor_kind;

/* Of all communicators that are gone, and of those that are not served. */
uint64_t hccl_other_hand_overs(hccl_reason reason);

/* ---- From here on for C only ---- */

#include <stdatomic.h>

#include "observe/observed_comms.h"

/* Some of a family's ranks, in some order. */
typedef struct rank_group {
    atomic_int uses;
    struct rank_group *first; /* The family's, which holds `family_owner`. */
    void *family_owner;
    const hccl_family *family;
    hccl_comm_settings settings;
    uint64_t shape; /* All that its plans depend on, as a hash. */
    bool is_on_one_host;
    /* Those of the last duplicate that was freed. The next one is likely to repeat them. */
    struct recent_calls *_Atomic recent_calls;
    atomic_int calls_without_slots; /* Until there are any. */
    int *members; /* Their ranks in the family. */
    hccl_peer peers[];
} rank_group;

/* A rank's destinations and sources in a process topology, by block. A negative one is none. */
typedef struct {
    bool is_cartesian;
    int counts[2], *peers[2];
    uint64_t hash;
    int storage[];
} neighborhood;

typedef struct communicator {
    hccl_comm *queue;
    const hccl_comm_settings *settings;
    rank_group *group;
    uint64_t shape; /* Its group's, unless the tuner has given it another planner. */
    uint64_t first_key; /* Resuming changes the key of its queue, but not this. */
    struct recent_calls *recent_calls;
    neighborhood *neighborhood;
    struct communicator *parent; /* Of a further queue on the same communicator. */
    uint64_t constructor_calls, queues_made;
    hccl_handle handle; /* While compiled code's calls on that are served. */
    comm_reference observed;
    _Atomic bool suspended;
    bool program_handles_errors; /* It has set MPI_ERRORS_RETURN itself, and not mpi4py. */
    struct {
        int count;
        pthread_t thread;
        bool has_begun_steps; /* And may make more. */
    } object_calls; /* The lower-case collectives in progress. The GIL guards them. */
    _Atomic uint64_t handed_over[HCCL_REASON_COUNT];
    atomic_int uses;
    /* Its Python object, if it has one yet, is one of the uses. Others keep that alive. */
    void *session, *_Atomic kept_session;
    struct communicator *older, *newer, *next_served;
} communicator;

/* The calling thread may or may not have Python's GIL. csrc/to_python sets these. */
typedef struct {
    void (*with_gil)(void (*function)(void *), void *argument); /* At once, or else later. */
    void (*without_gil)(void (*function)(void *), void *argument);
    void (*release_object)(void *object); /* Needs the GIL. */
} python_hooks;
extern python_hooks python;

/* These return one with a single use, or NULL after refusing. */
communicator *first_communicator(const hccl_family *family, void *family_owner, uint64_t key);
/* A queue of its own on the same communicator, whose calls may overtake all others. Ranks must
   make them in the same order. */
communicator *further_queue(communicator *parent);

/* After a constructor of MPI's has made `handle` from `parents_handle`. All ranks that called that
   call this. `*child` stays NULL for the null handle. */
bool derive_communicator(communicator *parent, constructor_kind kind, hccl_handle parents_handle,
                         hccl_handle handle, communicator **child);

static inline communicator *use_communicator(communicator *comm) {
    comm->uses++;
    return comm;
}

void release_communicator(communicator *comm);

/* Gives a use of each communicator, or of each further queue of `parent`, the oldest first. The
   array ends with NULL, and is from malloc. */
communicator **list_communicators(const communicator *parent);
/* With a use, or NULL. */
communicator *communicator_with_key(uint64_t key);

/* Asks MPI for its neighbours, the first time. */
bool find_neighborhood(communicator *comm, hccl_handle handle);
/* `comm` is NULL for one that is not served. */
void count_hand_over(communicator *comm, hccl_reason reason);
