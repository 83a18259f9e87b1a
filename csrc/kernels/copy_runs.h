/* Copies of many runs of one length. Addresses are integers, since those of MPI_BOTTOM's datatypes
   are sums that start from NULL. */
#pragma once

#include "kernels/copy.h"

/* One loop of a copy, with its strides in bytes. */
typedef struct {
    int64_t count, to_stride, from_stride;
} copy_loop;

/* Copies a run at each step of two nested loops. */
void copy_strided_runs(uintptr_t to, uintptr_t from, size_t run, const copy_loop *outer,
                       const copy_loop *inner);
/* The runs lie at `offsets` from `spread`, and at every `stride` from `packed`. */
void gather_indexed_runs(uintptr_t packed, int64_t stride, uintptr_t spread, const int64_t *offsets,
                         int64_t count, size_t run);
void scatter_indexed_runs(uintptr_t packed, int64_t stride, uintptr_t spread,
                          const int64_t *offsets, int64_t count, size_t run);

/* Copies `bytes` in `moves` moves of `width`. The last one may overlap the one before it. */
__attribute__((always_inline)) static inline void copy_in_moves(uintptr_t to, uintptr_t from,
                                                                size_t bytes, size_t width,
                                                                size_t moves) {
    for (size_t i = 0; i < moves; i++) {
        size_t at = i && i == moves - 1 ? bytes - width : i * width;
        memcpy((char *)(to + at), (const char *)(from + at), width);
    }
}

/* For lengths that change from run to run. `bytes` is not 0. */
static inline void copy_run(uintptr_t to, uintptr_t from, size_t bytes) {
    if (bytes > 64) {
        copy_cached((char *)to, (const char *)from, bytes);
    } else if (bytes > 32) {
        copy_in_moves(to, from, bytes, 32, 2);
    } else if (bytes >= 16) {
        copy_in_moves(to, from, bytes, 16, 2);
    } else if (bytes >= 8) {
        copy_in_moves(to, from, bytes, 8, 2);
    } else if (bytes >= 4) {
        copy_in_moves(to, from, bytes, 4, 2);
    } else if (bytes >= 2) {
        copy_in_moves(to, from, bytes, 2, 2);
    } else {
        copy_in_moves(to, from, bytes, 1, 1);
    }
}
