#include "mpi/handle_table.h"

#include <stdlib.h>

enum { FEWEST_BITS = 6 };

static size_t bucket_count(const handle_table *table) {
    return table->buckets ? (size_t)1 << table->bits : 0;
}

static void link_entry(handle_table *table, handle_entry *entry) {
    handle_entry **bucket = &table->buckets[index_of_handle(entry->handle, table->bits)];
    entry->next = *bucket;
    *bucket = entry;
    table->count++;
}

static bool grow(handle_table *table) {
    int bits = table->buckets ? table->bits + 1 : FEWEST_BITS;
    handle_table grown = {calloc((size_t)1 << bits, sizeof *grown.buckets), bits, 0};
    if (!grown.buckets) {
        return false;
    }
    for (size_t i = 0; i < bucket_count(table); i++) {
        for (handle_entry *it = table->buckets[i], *next; it; it = next) {
            next = it->next;
            link_entry(&grown, it);
        }
    }
    free(table->buckets);
    *table = grown;
    return true;
}

bool add_handle_entry(handle_table *table, handle_entry *entry) {
    if (2 * table->count >= bucket_count(table) && !grow(table)) {
        return false;
    }
    link_entry(table, entry);
    return true;
}

void remove_handle_entry(handle_table *table, handle_entry *entry) {
    handle_entry **link = &table->buckets[index_of_handle(entry->handle, table->bits)];
    while (*link != entry) {
        link = &(*link)->next;
    }
    *link = entry->next;
    table->count--;
}
