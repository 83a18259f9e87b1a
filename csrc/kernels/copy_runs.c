#include "copy_runs.h"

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

void copy_strided_runs(uintptr_t to, uintptr_t from, size_t run, const copy_loop *outer,
                       const copy_loop *inner) {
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
