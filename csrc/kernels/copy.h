/* Copies of message data. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { STREAM_LINE = 64 };

/* How many of `bytes` lie before the first cache line boundary. */
static inline size_t bytes_before_line(const void *start, size_t bytes) {
    size_t gap = -(uintptr_t)start % STREAM_LINE;
    return gap < bytes ? gap : bytes;
}

void copy_many_bytes(char *to, const char *from, size_t bytes);

/* Leaves the destination in the cache. */
static inline void copy_cached(char *to, const char *from, size_t bytes) {
    bytes < 2048 ? (void)memcpy(to, from, bytes) : copy_many_bytes(to, from, bytes);
}

/* Starts to fetch lines that this core will soon write. */
static inline void claim_lines(const void *start, size_t bytes) {
    for (const char *line = start; line < (const char *)start + bytes; line += 64) {
#ifdef __x86_64__
        __asm__ volatile("prefetchw %0" : : "m"(*line));
#else
        __builtin_prefetch(line, 1);
#endif
    }
}

/* Learns which stores get data to another core sooner. Where the two share a cache, plain ones do;
   across dies, taking each line back from its last reader is several times slower than streaming
   through memory. A virtual machine's cores move, so it never stops comparing. */
typedef struct {
    int64_t ns_per_mib[2]; /* By whether the stores stream. */
    unsigned copies;
    bool streams;
} store_chooser;

bool choose_streaming(store_chooser *chooser);
void learn_from_stores(store_chooser *chooser, bool streamed, int64_t began_ns, size_t bytes);

void copy_for_another_core(store_chooser *chooser, char *to, const char *from, size_t bytes);
