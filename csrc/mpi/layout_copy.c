/* Walks layouts. To move is to gather from `spread` into `packed`, or to scatter back. */
#include <stdlib.h>

#include "kernels/copy_runs.h"
#include "mpi/layout_tree.h"

enum {
    /* Instances that are copied field by field must stay in the first-level cache meanwhile. */
    MOST_FIELDS = 16,
    FIELD_TILE = 32,
    LONGEST_FIELD = 64,
    TILE = 8,           /* As many streams as that cache has ways, should all fall on one set. */
    WORTH_A_SEEK = 512, /* Bytes that take about as long to copy again as a position to find. */
    RELAY_BYTES = 4096,
    TRANSPOSED_BYTES = 64 << 10,
    ASSEMBLED_BYTES = 16 << 10,
    SHORTEST_LONG_RUN = 4096,
};

static const copy_loop ONCE = {.count = 1};

/* `count` places: at `offsets` from `start`, or else at every `stride`. */
typedef struct {
    uintptr_t start;
    int64_t count, stride;
    const int64_t *offsets;
} places;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* Many processors divide 64 bits several times slower than 32. */
static inline int64_t quotient(int64_t a, int64_t b) {
    return a < b ? 0 : a >> 32 ? a / b : (uint32_t)a / (uint32_t)b;
}

static inline places some_of(places all, int64_t first, int64_t count) {
    return all.offsets ? (places){all.start, count, 0, all.offsets + first}
                       : (places){all.start + first * all.stride, count, all.stride, NULL};
}

static inline places places_of(const hccl_layout *layout, uintptr_t spread) {
    return (places){spread + layout->each.offset, layout->count, layout->stride, layout->offsets};
}

static inline void move_run(bool gathers, uintptr_t packed, uintptr_t spread, int64_t bytes) {
    copy_run(gathers ? packed : spread, gathers ? spread : packed, bytes);
}

static inline copy_loop loop_of(bool gathers, int64_t count, int64_t packed, int64_t spread) {
    return (copy_loop){count, gathers ? packed : spread, gathers ? spread : packed};
}

static inline void move_grid(bool gathers, uintptr_t packed, uintptr_t spread, int64_t run,
                             const copy_loop *outer, const copy_loop *inner) {
    copy_strided_runs(gathers ? packed : spread, gathers ? spread : packed, run, outer, inner);
}

static inline void move_runs(bool gathers, uintptr_t packed, int64_t packed_stride, places at,
                             int64_t run) {
    if (at.offsets) {
        (gathers ? gather_indexed_runs : scatter_indexed_runs)(packed, packed_stride, at.start,
                                                               at.offsets, at.count, run);
    } else {
        copy_loop loop = loop_of(gathers, at.count, packed_stride, at.stride);
        move_grid(gathers, packed, at.start, run, &ONCE, &loop);
    }
}

/* Arrays of structs: one field of many instances has one length, and so a loop of its own. */
static void move_by_field(bool gathers, uintptr_t packed, const places *at, const piece *each) {
    for (int64_t first = 0; first < at->count; first += FIELD_TILE) {
        places tile = some_of(*at, first, least(FIELD_TILE, at->count - first));
        uintptr_t start = tile.start, packed_field = packed + first * each->size;
        for (int64_t i = 0; i < each->inner->count; i++) {
            piece field = part_of(each->inner, i);
            tile.start = start + field.offset;
            move_runs(gathers, packed_field, each->size, tile, field.size);
            packed_field += field.size;
        }
    }
}

/* Strided instances of strided runs. */
static void move_rows(bool gathers, uintptr_t packed, const places *at, const piece *each) {
    const hccl_layout *row = each->inner;
    int64_t run = row->each.size;
    uintptr_t spread = at->start + row->each.offset;
    copy_loop across = loop_of(gathers, at->count, each->size, at->stride);
    copy_loop along = loop_of(gathers, row->count, run, row->stride);
    if (llabs(at->stride) >= STREAM_LINE || llabs(row->stride) < STREAM_LINE || at->count == 1) {
        move_grid(gathers, packed, spread, run, &across, &along);
        return;
    }
    /* A transpose: neighbouring instances share cache lines, so they are copied together. */
    for (int64_t first = 0; first < at->count; first += TILE) {
        across.count = least(TILE, at->count - first);
        for (int64_t i = 0; i < row->count; i += TILE) {
            along.count = least(TILE, row->count - i);
            move_grid(gathers, packed + first * each->size + i * run,
                      spread + first * at->stride + i * row->stride, run,
                      gathers ? &across : &along, gathers ? &along : &across);
        }
    }
}

static void move_parts(bool gathers, uintptr_t packed, uintptr_t spread, const hccl_layout *layout,
                       int64_t first, int64_t end);

/* Moves a whole instance of `each` at each place. The places include its offset. */
static void move_instances(bool gathers, uintptr_t packed, const places *at, const piece *each) {
    const hccl_layout *inner = each->inner;
    if (!inner) {
        move_runs(gathers, packed, each->size, *at, each->size);
    } else if (has_only_runs(inner) && !inner->offsets && !at->offsets) {
        move_rows(gathers, packed, at, each);
    } else if (has_only_runs(inner) && inner->count <= MOST_FIELDS && at->count > inner->count &&
               each->size <= inner->count * LONGEST_FIELD) {
        move_by_field(gathers, packed, at, each);
    } else {
        for (int64_t i = 0; i < at->count; i++, packed += each->size) {
            uintptr_t spread = at->start + (at->offsets ? at->offsets[i] : i * at->stride);
            move_parts(gathers, packed, spread, inner, 0, inner->count);
        }
    }
}

/* Moves the whole parts from `first` up to `end`. It recurses only into parts of at most half their
   layout's size, and so fewer than 64 times. A larger part is left for the next turn. */
static void move_parts(bool gathers, uintptr_t packed, uintptr_t spread, const hccl_layout *layout,
                       int64_t first, int64_t end) {
    while (layout->starts) {
        const int64_t *offsets = layout->offsets, *starts = layout->starts;
        hccl_layout *const *inners = layout->inners;
        if (!inners) {
            for (int64_t i = first, size; i < end; i++, packed += size) {
                move_run(gathers, packed, spread + offsets[i], size = starts[i + 1] - starts[i]);
            }
            return;
        }
        int64_t largest = -1;
        for (int64_t i = first; i < end; i++) {
            int64_t size = starts[i + 1] - starts[i];
            if (!inners[i]) {
                move_run(gathers, packed, spread + offsets[i], size);
            } else if (size > starts[layout->count] / 2) {
                largest = i;
            } else {
                move_parts(gathers, packed, spread + offsets[i], inners[i], 0, inners[i]->count);
            }
            packed += size;
        }
        if (largest < 0) {
            return;
        }
        packed -= starts[end] - starts[largest];
        spread += offsets[largest];
        layout = inners[largest];
        first = 0;
        end = layout->count;
    }
    places at = some_of(places_of(layout, spread), first, end - first);
    move_instances(gathers, packed, &at, &layout->each);
}

/* The part that holds the byte at `*position`, which becomes a position in that part. The end of
   the layout is the start of part `count`. */
static inline int64_t seek(const hccl_layout *layout, int64_t *position) {
    int64_t index = 0;
    if (!layout->starts) {
        index = quotient(*position, layout->each.size);
        *position -= index * layout->each.size;
        return index;
    }
    for (int64_t span = *position ? layout->count + 1 : 0; span > 1; span -= span / 2) {
        index += layout->starts[index + span / 2] <= *position ? span / 2 : 0;
    }
    *position -= layout->starts[index];
    return index;
}

/* Moves the bytes between two positions: whole parts, and then what is wanted of a part at either
   end. Inside such a part only one end is cut, so it recurses once at most. */
static void move_range(bool gathers, uintptr_t packed, uintptr_t spread, const hccl_layout *layout,
                       int64_t from, int64_t to) {
    while (layout) {
        uintptr_t packed_end = packed + (to - from);
        int64_t first = seek(layout, &from), last = seek(layout, &to);
        if (!from && !to) {
            move_parts(gathers, packed, spread, layout, first, last);
            return;
        }
        piece cut = part_of(layout, from ? first : last);
        int64_t first_whole = first + (from > 0);
        if (first_whole < last) {
            move_parts(gathers, packed + (from ? cut.size - from : 0), spread, layout, first_whole,
                       last);
        }
        if (!from) {
            packed = packed_end - to;
        } else if (first < last) {
            if (to) {
                piece tail = part_of(layout, last);
                move_range(gathers, packed_end - to, spread + tail.offset, tail.inner, 0, to);
            }
            to = cut.size;
        }
        spread += cut.offset;
        layout = cut.inner;
    }
    move_run(gathers, packed, spread + from, to - from);
}

static inline bool is_dense(const hccl_layout *layout) {
    return !layout->each.inner && layout->each.size == layout->stride;
}

static inline run_series lone_run(uintptr_t address, int64_t run, int64_t position) {
    return (run_series){address + position, run, run - position, 1, 0};
}

static inline run_series find_series(const hccl_layout *layout, uintptr_t spread,
                                     int64_t position) {
    if (!layout || is_dense(layout)) {
        return lone_run(spread + (layout ? layout->each.offset : 0), INT64_MAX, position);
    }
    for (;;) {
        int64_t index = seek(layout, &position);
        piece part = part_of(layout, index);
        spread += part.offset;
        if (!part.inner) {
            return layout->offsets
                       ? lone_run(spread, part.size, position)
                       : (run_series){spread + position, part.size, part.size - position,
                                      layout->count - index, layout->stride};
        }
        layout = part.inner;
    }
}

static inline run_series find_in_view(const hccl_view *view, int64_t position) {
    uintptr_t base = (uintptr_t)view->base;
    if (!view->array) {
        return find_series(view->layout, base + view->offset, position);
    }
    if (!view->layout) {
        return find_series(view->array, base, view->offset + position);
    }
    run_series in_stream = find_series(view->layout, view->offset, position);
    run_series in_memory = find_series(view->array, base, in_stream.address);
    return lone_run(in_memory.address, least(in_stream.left_in_run, in_memory.left_in_run), 0);
}

run_series find_runs(const hccl_view *view, int64_t position) {
    return find_in_view(view, position);
}

static inline void move_stream(bool gathers, uintptr_t packed, uintptr_t spread,
                               const hccl_layout *layout, int64_t position, int64_t bytes) {
    if (!layout || is_dense(layout)) {
        move_run(gathers, packed, spread + (layout ? layout->each.offset : 0) + position, bytes);
    } else {
        move_range(gathers, packed, spread, layout, position, position + bytes);
    }
}

/* Each of the layout's runs is a range of the array's stream. */
static void move_through_array(bool gathers, uintptr_t packed, const hccl_view *view,
                               int64_t position, int64_t bytes) {
    for (int64_t done = 0, step; done < bytes; done += step) {
        run_series found = find_series(view->layout, view->offset, position + done);
        step = least(found.left_in_run, bytes - done);
        move_stream(gathers, packed + done, (uintptr_t)view->base, view->array, found.address,
                    step);
    }
}

static inline void move_view(bool gathers, uintptr_t packed, const hccl_view *view,
                             int64_t position, int64_t bytes) {
    uintptr_t base = (uintptr_t)view->base;
    if (!bytes) {
        return;
    }
    if (!view->array) {
        move_stream(gathers, packed, base + view->offset, view->layout, position, bytes);
    } else if (!view->layout) {
        move_stream(gathers, packed, base, view->array, view->offset + position, bytes);
    } else {
        move_through_array(gathers, packed, view, position, bytes);
    }
}

void hccl_gather(const hccl_view *view, int64_t position, char *to, size_t bytes) {
    move_view(true, (uintptr_t)to, view, position, bytes);
}

/* Short runs are put together here first: stored one by one, each would wait for its line to come
   back from the last reader. */
void hccl_gather_for_another_core(const hccl_view *view, int64_t position, char *to, size_t bytes) {
    _Alignas(STREAM_LINE) char assembled[ASSEMBLED_BYTES];
    if (bytes < SMALLEST_CHOSEN_COPY) {
        hccl_gather(view, position, to, bytes);
        return;
    }
    for (int64_t done = 0, step; done < (int64_t)bytes; done += step) {
        run_series found = find_in_view(view, position + done);
        bool is_long = found.run >= SHORTEST_LONG_RUN;
        step = least(is_long ? found.left_in_run : ASSEMBLED_BYTES, bytes - done);
        if (!is_long) {
            hccl_gather(view, position + done, assembled, step);
        }
        copy_for_another_core(to + done, is_long ? (const char *)found.address : assembled, step);
    }
}

void hccl_scatter(const hccl_view *view, int64_t position, const char *from, size_t bytes) {
    move_view(false, (uintptr_t)from, view, position, bytes);
}

/* Restates two series as loops over the shorter one's runs, and copies as many whole longer runs as
   both hold. Returns the bytes copied: 0 if they do not fit together, or if it would not pay. */
static int64_t copy_series(const run_series *to, const run_series *from, int64_t most_bytes) {
    bool gathers = to->run > from->run;
    const run_series *longer = gathers ? to : from, *shorter = gathers ? from : to;
    if (to->left_in_run != to->run || from->left_in_run != from->run || longer->run > most_bytes) {
        return 0;
    }
    int64_t ratio = quotient(longer->run, shorter->run);
    int64_t count = least(longer->left_in_series, quotient(most_bytes, longer->run));
    count = quotient(least(count * ratio, shorter->left_in_series), ratio);
    int64_t bytes = count * longer->run;
    if (ratio * shorter->run != longer->run || bytes < least(WORTH_A_SEEK, most_bytes)) {
        return 0;
    }
    copy_loop outer = loop_of(gathers, count, longer->stride, ratio * shorter->stride);
    copy_loop inner = loop_of(gathers, ratio, shorter->run, shorter->stride);
    copy_strided_runs(to->address, from->address, shorter->run, ratio > 1 ? &outer : &ONCE,
                      ratio > 1 ? &inner : &outer);
    return bytes;
}

/* Whether the next series is the next column, which would fetch the same cache lines again. */
static bool is_column(const hccl_view *view, int64_t position, const run_series *it, int64_t left) {
    if (llabs(it->stride) < STREAM_LINE || it->left_in_series <= TILE ||
        it->left_in_series >= quotient(left, it->run)) {
        return false;
    }
    run_series next = find_in_view(view, position + it->left_in_series * it->run);
    return llabs((int64_t)(next.address - it->address)) < STREAM_LINE;
}

/* Only a copy from or to packed data takes neighbouring columns together. Returns false without
   memory. */
static bool copy_through_packed(const hccl_view *to, int64_t to_position, const hccl_view *from,
                                int64_t from_position, int64_t bytes) {
    char *packed = malloc(least(TRANSPOSED_BYTES, bytes));
    for (int64_t done = 0, step; packed && done < bytes; done += step) {
        step = least(TRANSPOSED_BYTES, bytes - done);
        hccl_gather(from, from_position + done, packed, step);
        hccl_scatter(to, to_position + done, packed, step);
    }
    bool is_copied = packed;
    free(packed);
    return is_copied;
}

void hccl_copy_between(const hccl_view *to, int64_t to_position, const hccl_view *from,
                       int64_t from_position, size_t bytes) {
    _Alignas(STREAM_LINE) char relay[RELAY_BYTES];
    int64_t left = bytes, step;
    int64_t looks_for_columns = 2; /* The first step may begin in the middle of one. */
    for (; left; left -= step, to_position += step, from_position += step) {
        run_series target = find_in_view(to, to_position),
                   source = find_in_view(from, from_position);
        if (looks_for_columns-- > 0 &&
            (is_column(to, to_position, &target, left) ||
             is_column(from, from_position, &source, left)) &&
            copy_through_packed(to, to_position, from, from_position, left)) {
            return;
        }
        if ((step = copy_series(&target, &source, left))) {
            continue;
        }
        /* While one side stays in a run, it serves as the other's packed buffer. */
        bool gathers = target.run > source.run;
        const run_series *longer = gathers ? &target : &source;
        if (longer->run >= WORTH_A_SEEK || longer->left_in_run >= left) {
            step = least(longer->left_in_run, left);
            gathers ? hccl_gather(from, from_position, (char *)target.address, step)
                    : hccl_scatter(to, to_position, (const char *)source.address, step);
            continue;
        }
        /* Ends where a run does, so that the next step may find two series that fit together. */
        step = longer->left_in_run;
        step = least(step + quotient(RELAY_BYTES - step, longer->run) * longer->run, left);
        hccl_gather(from, from_position, relay, step);
        hccl_scatter(to, to_position, relay, step);
    }
}

void hccl_copy_long_runs_to_memory(const hccl_view *to, int64_t to_position, const hccl_view *from,
                                   int64_t from_position, size_t bytes) {
    for (int64_t left = bytes, step; left;
         left -= step, to_position += step, from_position += step) {
        run_series target = find_in_view(to, to_position),
                   source = find_in_view(from, from_position);
        if (least(target.run, source.run) < SHORTEST_LONG_RUN) {
            hccl_copy_between(to, to_position, from, from_position, left);
            return;
        }
        step = least(least(target.left_in_run, source.left_in_run), left);
        copy_to_memory((char *)target.address, (const char *)source.address, step);
    }
}
