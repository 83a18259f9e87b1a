/* The one table of plans. Communicators of one shape share their entries. */
#pragma once

#include <stddef.h>

/* The table is emptied when it would hold more bytes than the limit. */
extern size_t hccl_plan_table_bytes, hccl_plan_table_limit;

/* ---- From here on for C only ---- */

#include "call/held_resources.h"
#include "call/python_callbacks.h"

typedef struct plan_entry {
    uint64_t shape, key;
    atomic_int uses;
    hccl_reason reason; /* If MPI runs such calls, and there is no plan. */
    struct plan_entry *next;
    _Alignas(hccl_plan) char plan[];
} plan_entry;

/* Returns the entry for the call, which `held` then has a use of. One that is missing is made, and
   `*was_there` is then cleared. */
plan_entry *hold_plan(communicator *comm, const hccl_arguments *arguments, bool in_place,
                      python_access *ask, held_resources *held, bool *was_there);
void release_plan(void *entry);
