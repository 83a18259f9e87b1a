/* Where a rank's time goes, for the summary and the profile.

   Totals by call site are exact. Who waited for whom comes from samples: all ranks note what they
   were doing at the same instants, as they enter and leave calls. When the samples fill their room,
   every second one is dropped, so memory is bounded. hccl_mpi/profile puts the ranks together. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* `origin_ns` is the same instant on all ranks, on this host's monotonic clock. */
bool hccl_start_profile(int64_t origin_ns);
bool hccl_is_profiling(void);
/* Which of the samples 2 * index and 2 * index + 1 goes on to this level. */
int hccl_kept_sample(int level, int index);
/* As JSON from malloc: the call, its address and its Python frames. NULL without memory. */
char *hccl_describe_site(int number);

/* ---- From here on for C only ---- */

#include <stdio.h>

#include "observe/own_calls.h"

enum { NO_SITE = -1 };

typedef struct {
    struct call_site *site; /* NULL if the call began before the profile. */
    hccl_own_call facts;
    int messages;
    bool runs_here, has_own_event;
} profiled_call;

extern _Atomic bool profile_is_on;
/* Gives JSON that lasts for good, or NULL. With `may_take_gil` the caller is known to be Python. */
extern const char *(*find_python_site)(bool may_take_gil);

void profile_enter(profiled_call *call, const char *name, uintptr_t caller);
void profile_leave(profiled_call *call);

/* These concern the call that this thread is in. Ranks are the job's. */
void profile_runs_here(int64_t bytes);
/* `receiver` is negative for a receive. */
void profile_message(int receiver, int64_t bytes);
/* From now on. Rounds of a collective are judged one by one. */
void profile_awaits(int rank, uint64_t round);
/* Since the last such note. */
void profile_has_awaited(int rank);
void profile_awaits_all(const observed_comm *comm);
/* Of a message that has ended. The peer is a rank of that communicator. */
void profile_envelope(const observed_comm *comm, bool was_sent, hccl_peer_and_tag envelope);
/* The number of its site, for a collective of ours, whose event then stands for the call. */
int claim_site(void);

/* The program has made its last call. */
void end_profile(void);
void put_profile(FILE *out);
