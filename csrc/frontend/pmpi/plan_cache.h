/* One communicator's plans, where no GIL is needed to read them. MPI forbids collectives on one
   communicator in two threads at once, so there is no lock. */
#pragma once

#include "frontend/pmpi/door.h"

typedef struct cached_plan {
    uint64_t key;
    size_t bytes;
    atomic_int owners;  /* The cache, and each request. */
    hccl_reason reason; /* Why MPI runs such calls, if there are no bytes. */
    struct cached_plan *next;
    _Alignas(hccl_plan) char plan[];
} cached_plan;

enum { PLAN_BUCKET_BITS = 6 };

typedef struct {
    cached_plan *buckets[1 << PLAN_BUCKET_BITS];
    size_t bytes;
    uint64_t flushes;
} plan_cache;

/* Returns NULL without memory. */
cached_plan *copy_plan(const char *plan, size_t bytes);
void release_plan(cached_plan *plan);

cached_plan *find_cached_plan(const plan_cache *cache, uint64_t key);
/* Takes the plan over, and may drop others. */
void cache_plan(plan_cache *cache, uint64_t key, cached_plan *plan);
void clear_plans(plan_cache *cache);
