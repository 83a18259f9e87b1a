/* A loop makes the same calls again and again, but for where their buffers lie. The usual ones are
   not checked a second time, which saves up to a third of a small call. MPI forbids two threads to
   start calls on one communicator at once, so there is no lock. */
#pragma once

#include "call/checker.h"
#include "call/plan_table.h"

enum { KEY_WORDS = 10 };

/* All that a plain call rests on, in any words of the front end's, and where its buffers are. */
typedef struct {
    uintptr_t words[KEY_WORDS];
    char *addresses[2];
} call_key;

/* Fills in the arguments and the plan, if such a call was made lately. The plan is only borrowed,
   until the next call on this communicator. `held` must have room for two datatypes. */
plan_entry *recall_call(const communicator *comm, const call_key *key, hccl_call *call,
                        held_resources *held);
void remember_call(communicator *comm, const call_key *key, const hccl_call *call,
                   const checked_call *checked, plan_entry *plan);
void forget_recent_calls(struct recent_calls *calls);
