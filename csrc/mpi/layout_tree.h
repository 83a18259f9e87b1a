/* What a layout is made of, and how to build one. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "kernels/common.h"
#include "mpi/layout.h"

/* `size` bytes, which lie as `inner` says from `offset` on, or else in one run. */
typedef struct {
    int64_t offset, size;
    hccl_layout *inner;
} piece;

/* A sequence of `count` parts, none of them empty. Layouts share their inner ones.
   Strided: part i is `each`, moved by `i * stride`.
   Indexed: part i is `each`, moved by `offsets[i]`.
   Listed: part i lies at `offsets[i]`, and holds the packed bytes from `starts[i]` to the next.
   Lists may nest deeper than a stack would hold, so no walk may recurse at every level. */
struct hccl_layout {
    int64_t count, stride;
    piece each;
    int64_t *offsets, *starts;
    hccl_layout **inners; /* Of listed parts. NULL if all are runs. */
    int64_t low, high;    /* Bound the offsets that it touches. */
    atomic_long owners;
    hccl_layout *next_to_free;
};

static inline piece part_of(const hccl_layout *layout, int64_t i) {
    if (layout->starts) {
        return (piece){layout->offsets[i], layout->starts[i + 1] - layout->starts[i],
                       layout->inners ? layout->inners[i] : NULL};
    }
    piece part = layout->each;
    part.offset += layout->offsets ? layout->offsets[i] : i * layout->stride;
    return part;
}

static inline bool has_only_runs(const hccl_layout *layout) {
    return !layout->each.inner && !layout->inners;
}

static inline int64_t low_of(piece it) { return it.offset + (it.inner ? it.inner->low : 0); }

static inline int64_t high_of(piece it) {
    return it.offset + (it.inner ? it.inner->high : it.size);
}

/* A builder takes over the pieces that it is given, and returns the simplest form of its result.
   FAILED_PIECE passes through all builders, so that only the last result needs a check. */
#define FAILED_PIECE ((piece){.size = -1})

static inline piece run_piece(int64_t offset, int64_t size) { return (piece){offset, size, NULL}; }

static inline piece shift_piece(piece it, int64_t distance) {
    it.offset += distance;
    return it;
}

static inline piece share_piece(piece it) {
    if (it.inner) {
        it.inner->owners++;
    }
    return it;
}

piece repeat_piece(piece each, int64_t count, int64_t stride);
/* Both overwrite `pieces`. */
piece join_pieces(piece *pieces, int64_t count);
piece join_borrowed_pieces(piece *pieces, int64_t count);
/* A strided layout, as views need it. NULL if `instance` has failed, or without memory. */
hccl_layout *repeat_without_end(piece instance, int64_t extent);
