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

/* The best way to copy depends on the processor, and on whether the reader shares a cache with the
   writer. A virtual machine's cores move, so a chooser never stops comparing. */
typedef enum {
    COPY_BY_STRING, /* `rep movsb`, which need not fetch the lines that it overwrites. */
    COPY_BY_VECTORS,
    COPY_STREAMING, /* Past the cache. */
    COPY_KINDS
} copy_kind;

typedef struct {
    int64_t ns_per_mib[COPY_KINDS]; /* 0 until it has been tried. */
    unsigned copies;
    copy_kind best;
} copy_chooser;

/* A running estimate, after a copy that has just ended. `before` is 0 at first. */
int64_t updated_ns_per_mib(int64_t before, int64_t began_ns, size_t bytes);

enum { SMALLEST_CHOSEN_COPY = 2 << 10 };

void copy_many_bytes(char *to, const char *from, size_t bytes);

/* Leaves the destination in the cache. */
static inline void copy_cached(char *to, const char *from, size_t bytes) {
    bytes < SMALLEST_CHOSEN_COPY ? (void)memcpy(to, from, bytes) : copy_many_bytes(to, from, bytes);
}

/* For a destination that is too large for the cache. */
void copy_to_memory(char *to, const char *from, size_t bytes);
void copy_for_another_core(char *to, const char *from, size_t bytes);

/* For other stores that another core will read. They are either vectors or streaming, so their
   chooser must start with one of those. */
copy_kind choose_stores(copy_chooser *chooser);
void learn_from_stores(copy_chooser *chooser, copy_kind kind, int64_t began_ns, size_t bytes);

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
