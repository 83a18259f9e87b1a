/* A growing hash table of objects that hold their own entry. It takes no lock. */
#pragma once

#include <stddef.h>

#include "mpi/library.h"

typedef struct handle_entry {
    hccl_handle handle;
    struct handle_entry *next;
} handle_entry;

/* It starts as zeros. */
typedef struct {
    handle_entry **buckets;
    int bits;
    size_t count;
} handle_table;

/* Returns false without memory. */
bool add_handle_entry(handle_table *table, handle_entry *entry);
/* It must be in the table. */
void remove_handle_entry(handle_table *table, handle_entry *entry);

static inline handle_entry *find_handle_entry(const handle_table *table, hccl_handle handle) {
    handle_entry *it = table->count ? table->buckets[index_of_handle(handle, table->bits)] : NULL;
    while (it && it->handle != handle) {
        it = it->next;
    }
    return it;
}

/* For a loop over many handles: ask for a bucket well ahead, and for its first entry less so. */
static inline void prefetch_bucket(const handle_table *table, hccl_handle handle) {
    __builtin_prefetch(&table->buckets[index_of_handle(handle, table->bits)]);
}

static inline void prefetch_entry(const handle_table *table, hccl_handle handle) {
    __builtin_prefetch(table->buckets[index_of_handle(handle, table->bits)]);
}
