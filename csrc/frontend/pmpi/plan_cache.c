#include "frontend/pmpi/plan_cache.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_CACHED_BYTES = 8 << 20 };

cached_plan *copy_plan(const char *plan, size_t bytes) {
    cached_plan *copy = malloc(sizeof *copy + bytes);
    if (copy) {
        *copy = (cached_plan){.bytes = bytes, .owners = 1};
        memcpy(copy->plan, plan, bytes);
    }
    return copy;
}

void release_plan(cached_plan *plan) {
    if (plan && atomic_fetch_sub(&plan->owners, 1) == 1) {
        free(plan);
    }
}

cached_plan *find_cached_plan(const plan_cache *cache, uint64_t key) {
    cached_plan *plan = cache->buckets[bucket_of(key, PLAN_BUCKET_BITS)];
    while (plan && plan->key != key) {
        plan = plan->next;
    }
    return plan;
}

void cache_plan(plan_cache *cache, uint64_t key, cached_plan *plan) {
    if (cache->bytes + plan->bytes > MOST_CACHED_BYTES) {
        clear_plans(cache);
    }
    cached_plan **bucket = &cache->buckets[bucket_of(key, PLAN_BUCKET_BITS)];
    plan->key = key;
    plan->next = *bucket;
    *bucket = plan;
    cache->bytes += sizeof *plan + plan->bytes;
}

void clear_plans(plan_cache *cache) {
    for (int i = 0; cache->bytes && i < 1 << PLAN_BUCKET_BITS; i++) {
        for (cached_plan *plan; (plan = cache->buckets[i]); release_plan(plan)) {
            cache->buckets[i] = plan->next;
        }
    }
    cache->bytes = 0;
    cache->flushes++;
}
