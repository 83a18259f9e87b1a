#include "kernels/copy_runs.h"

enum {
    LONGEST_SHORT_RUN = 128,
    /* Processors prefetch along a run, but only within a page, and cannot guess the next run. */
    LONGEST_PREFETCHED_RUN = 4095,
    PREFETCH_DISTANCE = 2048,
};

/* Runs LOOP(width, moves) with the constants that suit `run`, so that each short length has a loop
   with no call and no branch in it. No moves stands for a long run. */
#define FOR_LENGTH(run, LOOP)                      \
    switch (run) {                                 \
    case 1: LOOP(1, 1); break;                     \
    case 2: LOOP(2, 1); break;                     \
    case 3: LOOP(2, 2); break;                     \
    case 4: LOOP(4, 1); break;                     \
    case 5 ... 7: LOOP(4, 2); break;               \
    case 8: LOOP(8, 1); break;                     \
    case 9 ... 15: LOOP(8, 2); break;              \
    case 16: LOOP(16, 1); break;                   \
    case 17 ... 32: LOOP(16, 2); break;            \
    case 33 ... 48: LOOP(16, 3); break;            \
    case 49 ... 64: LOOP(16, 4); break;            \
    case 65 ... 80: LOOP(16, 5); break;            \
    case 81 ... 96: LOOP(16, 6); break;            \
    case 97 ... 112: LOOP(16, 7); break;           \
    case 113 ... 128: LOOP(16, 8); break;          \
    default: LOOP(0, 0);                           \
    }

#define INLINE __attribute__((always_inline)) static inline

INLINE void copy_one(uintptr_t to, uintptr_t from, size_t run, size_t width, size_t moves) {
    moves ? copy_in_moves(to, from, run, width, moves)
          : copy_cached((char *)to, (const char *)from, run);
}

INLINE void strided_loops(uintptr_t to, uintptr_t from, size_t run, copy_loop outer,
                          copy_loop inner, size_t width, size_t moves) {
    for (; outer.count; outer.count--, to += outer.to_stride, from += outer.from_stride) {
        uintptr_t next_to = to, next_from = from;
        int64_t left = inner.count;
        for (; moves && moves <= 2 && left >= 4; left -= 4) {
            for (int i = 0; i < 4; i++) {
                copy_one(next_to + i * inner.to_stride, next_from + i * inner.from_stride, run,
                         width, moves);
            }
            next_to += 4 * inner.to_stride;
            next_from += 4 * inner.from_stride;
        }
        for (; left; left--, next_to += inner.to_stride, next_from += inner.from_stride) {
            copy_one(next_to, next_from, run, width, moves);
        }
    }
}

/* A step of two nested loops. */
typedef struct {
    uintptr_t to, from;
    int64_t left_in_row;
} cursor;

INLINE void advance(cursor *at, const copy_loop *outer, const copy_loop *inner) {
    at->to += inner->to_stride;
    at->from += inner->from_stride;
    if (!--at->left_in_row) {
        at->left_in_row = inner->count;
        at->to += outer->to_stride - inner->count * inner->to_stride;
        at->from += outer->from_stride - inner->count * inner->from_stride;
    }
}

typedef char half_line __attribute__((vector_size(STREAM_LINE / 2), aligned(1), may_alias));

INLINE void copy_line(const cursor *now, const cursor *ahead, size_t at) {
    __builtin_prefetch((const char *)(ahead->from + at));
    __builtin_prefetch((const char *)(ahead->to + at), 1);
    const half_line *from = (const half_line *)(now->from + at);
    half_line *to = (half_line *)(now->to + at), first = from[0], second = from[1];
    to[0] = first;
    to[1] = second;
}

/* Fetches a later run while it copies one. The stores between a run's ends are aligned. */
INLINE void prefetching_loops(uintptr_t to, uintptr_t from, size_t run, copy_loop outer,
                              copy_loop inner) {
    cursor now = {to, from, inner.count}, ahead = now;
    int64_t left = outer.count * inner.count, window = 0;
    for (; window * run < PREFETCH_DISTANCE && window + 1 < left; window++) {
        advance(&ahead, &outer, &inner);
    }
    for (; left; left--, advance(&now, &outer, &inner)) {
        copy_line(&now, &ahead, 0);
        size_t at = STREAM_LINE - now.to % sizeof(half_line);
        for (; at < run - STREAM_LINE; at += STREAM_LINE) {
            copy_line(&now, &ahead, at);
        }
        copy_line(&now, &ahead, run - STREAM_LINE);
        if (left > window + 1) { /* What lies past the end may be another core's. */
            advance(&ahead, &outer, &inner);
        }
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void copy_prefetching_avx2(uintptr_t to, uintptr_t from,
                                                                  size_t run,
                                                                  const copy_loop *outer,
                                                                  const copy_loop *inner) {
    prefetching_loops(to, from, run, *outer, *inner);
}
#endif

static void copy_prefetching(uintptr_t to, uintptr_t from, size_t run, const copy_loop *outer,
                             const copy_loop *inner) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        copy_prefetching_avx2(to, from, run, outer, inner);
        return;
    }
#endif
    prefetching_loops(to, from, run, *outer, *inner);
}

void copy_strided_runs(uintptr_t to, uintptr_t from, size_t run, const copy_loop *outer,
                       const copy_loop *inner) {
    if (run > LONGEST_SHORT_RUN && run <= LONGEST_PREFETCHED_RUN) {
        copy_prefetching(to, from, run, outer, inner);
        return;
    }
#define STRIDED(width, moves) strided_loops(to, from, run, *outer, *inner, width, moves)
    FOR_LENGTH(run, STRIDED)
}

INLINE void indexed_loop(bool gathers, uintptr_t packed, int64_t stride, uintptr_t spread,
                         const int64_t *offsets, int64_t count, size_t run, size_t width,
                         size_t moves) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++, packed += stride) {
        uintptr_t place = spread + offsets[i];
        copy_one(gathers ? packed : place, gathers ? place : packed, run, width, moves);
    }
}

void gather_indexed_runs(uintptr_t packed, int64_t stride, uintptr_t spread, const int64_t *offsets,
                         int64_t count, size_t run) {
#define GATHER(...) indexed_loop(true, packed, stride, spread, offsets, count, run, __VA_ARGS__)
    FOR_LENGTH(run, GATHER)
}

void scatter_indexed_runs(uintptr_t packed, int64_t stride, uintptr_t spread,
                          const int64_t *offsets, int64_t count, size_t run) {
#define SCATTER(...) indexed_loop(false, packed, stride, spread, offsets, count, run, __VA_ARGS__)
    FOR_LENGTH(run, SCATTER)
}
