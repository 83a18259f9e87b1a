/* Builds layouts in the form that is fastest to walk. */
#include <stdlib.h>

#include "mpi/layout_tree.h"

enum {
    MOST_SPLICED_RUNS = 8, /* An inner layout of so few runs dissolves into a list around it. */
    /* A branch on each run's length costs more than a few moves of one length. */
    MOST_UNITS_PER_RUN = 6,
    LONGEST_UNIT = 64,
    FEWEST_RUNS_TO_CUT = 16,
    MOST_LEVELS_COMPARED = 64, /* Deeper layouts count as unlike, which only costs speed. */
};

/* With room for `words` table entries behind it. */
static hccl_layout *new_layout(int64_t count, int64_t words) {
    hccl_layout *layout = malloc(sizeof *layout + words * sizeof(int64_t));
    if (layout) {
        *layout = (hccl_layout){.count = count, .owners = 1};
        layout->offsets = words ? (int64_t *)(layout + 1) : NULL;
    }
    return layout;
}

/* Returns the list of layouts to free, with this one if it has no other owner. */
static hccl_layout *disown(hccl_layout *layout, hccl_layout *list) {
    if (!layout || atomic_fetch_sub(&layout->owners, 1) > 1) {
        return list;
    }
    layout->next_to_free = list;
    return layout;
}

void hccl_free_layout(hccl_layout *layout) {
    for (hccl_layout *list = disown(layout, NULL); (layout = list); free(layout)) {
        list = disown(layout->each.inner, layout->next_to_free);
        for (int64_t i = 0; layout->inners && i < layout->count; i++) {
            list = disown(layout->inners[i], list);
        }
    }
}

/* Finds the bounds of a layout that has been filled in. */
static piece finish(hccl_layout *layout, int64_t size) {
    int64_t step = layout->offsets ? 1 : layout->count - 1; /* A stride's ends are its extremes. */
    int64_t low = INT64_MAX, high = INT64_MIN;
    for (int64_t i = 0; i < layout->count; i += step) {
        piece part = part_of(layout, i);
        low = low_of(part) < low ? low_of(part) : low;
        high = high_of(part) > high ? high_of(part) : high;
    }
    layout->low = low;
    layout->high = high;
    return (piece){0, size, layout};
}

/* Whether `each` is strided, and a copy of it at `stride` would go on in step. */
static bool continues_at(piece each, int64_t stride) {
    int64_t span;
    return each.inner && !each.inner->offsets &&
           !__builtin_mul_overflow(each.inner->count, each.inner->stride, &span) && span == stride;
}

/* Trades a strided piece for its first part. */
static piece first_part(piece strided) {
    piece first = share_piece(shift_piece(strided.inner->each, strided.offset));
    hccl_free_layout(strided.inner);
    return first;
}

static hccl_layout *new_strided(piece each, int64_t count, int64_t stride) {
    hccl_layout *layout = new_layout(count, 0);
    if (!layout) {
        hccl_free_layout(each.inner);
        return NULL;
    }
    layout->each = each;
    layout->stride = stride;
    return layout;
}

piece repeat_piece(piece each, int64_t count, int64_t stride) {
    int64_t size;
    if (each.size <= 0 || count == 1) {
        return each;
    }
    if (__builtin_mul_overflow(each.size, count, &size) || size <= 0) {
        hccl_free_layout(each.inner);
        return count ? FAILED_PIECE : run_piece(0, 0);
    }
    if (!each.inner && each.size == stride) {
        return run_piece(each.offset, size);
    }
    if (continues_at(each, stride)) {
        count *= each.inner->count;
        stride = each.inner->stride;
        each = first_part(each);
    }
    hccl_layout *layout = new_strided(each, count, stride);
    return layout ? finish(layout, size) : FAILED_PIECE;
}

hccl_layout *repeat_without_end(piece instance, int64_t extent) {
    if (continues_at(instance, extent)) {
        extent = instance.inner->stride;
        instance = first_part(instance);
    }
    return instance.size < 0 ? NULL : new_strided(instance, INT64_MAX, extent);
}

/* Whether two pieces differ only in their offsets. Open MPI hands out a new copy of an inner
   datatype for each use, so equal layouts need not be the same one. */
static bool are_alike(piece a, piece b, int level) {
    const hccl_layout *x = a.inner, *y = b.inner;
    if (a.size != b.size || x == y || !x || !y) {
        return a.size == b.size && x == y;
    }
    if (x->count != y->count || level == MOST_LEVELS_COMPARED) {
        return false;
    }
    if (!x->offsets && !y->offsets) {
        return x->stride == y->stride && x->each.offset == y->each.offset &&
               are_alike(x->each, y->each, level + 1);
    }
    for (int64_t i = 0; i < x->count; i++) {
        piece of_x = part_of(x, i), of_y = part_of(y, i);
        if (of_x.offset != of_y.offset || !are_alike(of_x, of_y, level + 1)) {
            return false;
        }
    }
    return true;
}

static bool are_all_alike(const piece *pieces, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        if (!are_alike(pieces[0], pieces[i], 0)) {
            return false;
        }
    }
    return true;
}

/* The next three only borrow their pieces. */

static piece index_alike(const piece *pieces, int64_t count) {
    int64_t stride = count > 1 ? pieces[1].offset - pieces[0].offset : 0, in_step = 1;
    while (in_step < count && pieces[in_step].offset - pieces[in_step - 1].offset == stride) {
        in_step++;
    }
    if (in_step == count) {
        return repeat_piece(share_piece(pieces[0]), count, stride);
    }
    hccl_layout *layout = new_layout(count, count);
    if (!layout) {
        return FAILED_PIECE;
    }
    layout->each = share_piece((piece){0, pieces[0].size, pieces[0].inner});
    for (int64_t i = 0; i < count; i++) {
        layout->offsets[i] = pieces[i].offset;
    }
    return finish(layout, count * pieces[0].size);
}

/* A loop over each run's units would end at a branch that no processor can guess. So the first few
   are written whether the run has them or not. */
static piece index_units(const piece *runs, int64_t count, int64_t size, int64_t unit) {
    enum { UNASKED = 4 };
    hccl_layout *layout = new_layout(size / unit, size / unit + UNASKED);
    if (!layout) {
        return FAILED_PIECE;
    }
    layout->each = run_piece(0, unit);
    int64_t *offsets = layout->offsets;
    for (const piece *run = runs; run < runs + count; run++) {
        int64_t units = run->size / unit, start = run->offset;
        for (int i = 0; i < UNASKED; i++) {
            offsets[i] = start + i * unit;
        }
        for (int64_t i = UNASKED; i < units; i++) {
            offsets[i] = start + i * unit;
        }
        offsets += units;
    }
    return finish(layout, size);
}

static piece list_unlike(const piece *pieces, int64_t count, bool only_runs) {
    hccl_layout *layout = new_layout(count, (only_runs ? 2 : 3) * count + 1);
    if (!layout) {
        return FAILED_PIECE;
    }
    layout->starts = layout->offsets + count;
    layout->inners = only_runs ? NULL : (hccl_layout **)(layout->starts + count + 1);
    layout->starts[0] = 0;
    for (int64_t i = 0; i < count; i++) {
        layout->offsets[i] = pieces[i].offset;
        layout->starts[i + 1] = layout->starts[i] + pieces[i].size;
        if (!only_runs) {
            layout->inners[i] = share_piece(pieces[i]).inner;
        }
    }
    return finish(layout, layout->starts[count]);
}

/* The length into which it pays to cut all these runs, or 0. */
static int64_t common_unit(const piece *runs, int64_t count, int64_t size) {
    if (count < FEWEST_RUNS_TO_CUT || size / count > MOST_UNITS_PER_RUN * LONGEST_UNIT) {
        return 0;
    }
    int64_t unit = 0;
    for (int64_t i = 0; i < count; i++) {
        for (int64_t other = unit ? runs[i].size % unit : runs[i].size; other;) {
            int64_t rest = unit % other;
            unit = other;
            other = rest;
        }
    }
    return unit <= LONGEST_UNIT && size / unit <= MOST_UNITS_PER_RUN * count ? unit : 0;
}

static piece join_merged(const piece *pieces, int64_t count) {
    if (are_all_alike(pieces, count)) {
        return index_alike(pieces, count);
    }
    int64_t size = 0;
    bool only_runs = true;
    for (int64_t i = 0; i < count; i++) {
        size += pieces[i].size;
        only_runs &= !pieces[i].inner;
    }
    int64_t unit = only_runs ? common_unit(pieces, count, size) : 0;
    return unit ? index_units(pieces, count, size, unit) : list_unlike(pieces, count, only_runs);
}

static bool dissolves(piece it) {
    return it.inner && has_only_runs(it.inner) && it.inner->count <= MOST_SPLICED_RUNS;
}

/* Returns the new count. */
static int64_t append(piece *list, int64_t count, piece next) {
    if (count && !next.inner && !list[count - 1].inner && high_of(list[count - 1]) == next.offset) {
        list[count - 1].size += next.size;
        return count;
    }
    list[count] = next;
    return count + 1;
}

/* Merges neighbouring runs, also those of small inner layouts. Only borrows the pieces. */
static piece merge_and_join(const piece *pieces, int64_t count) {
    int64_t room = 0, merged = 0;
    for (int64_t i = 0; i < count; i++) {
        room += dissolves(pieces[i]) ? pieces[i].inner->count : 1;
    }
    piece *list = malloc(room * sizeof *list);
    if (!list) {
        return FAILED_PIECE;
    }
    for (const piece *it = pieces; it < pieces + count; it++) {
        if (!dissolves(*it)) {
            merged = append(list, merged, *it);
            continue;
        }
        for (int64_t i = 0; i < it->inner->count; i++) {
            merged = append(list, merged, shift_piece(part_of(it->inner, i), it->offset));
        }
    }
    piece joined = merged ? join_merged(list, merged) : run_piece(0, 0);
    free(list);
    return joined;
}

/* Only borrows the pieces, and leaves those that are not empty in the first `*count` places. */
static piece compact_and_join(piece *pieces, int64_t *count) {
    int64_t kept = 0;
    bool failed = false, only_runs = true;
    for (int64_t i = 0, given = *count; i < given; i++) {
        failed |= pieces[i].size < 0;
        only_runs &= !pieces[i].inner;
        if (pieces[i].size > 0) {
            kept = append(pieces, kept, pieces[i]);
        }
    }
    *count = kept;
    if (failed || !kept) {
        return failed ? FAILED_PIECE : run_piece(0, 0);
    }
    if (only_runs) {
        return join_merged(pieces, kept);
    }
    bool repeats_a_layout = pieces[0].inner && are_all_alike(pieces, kept);
    return repeats_a_layout ? index_alike(pieces, kept) : merge_and_join(pieces, kept);
}

piece join_borrowed_pieces(piece *pieces, int64_t count) {
    return compact_and_join(pieces, &count);
}

piece join_pieces(piece *pieces, int64_t count) {
    piece joined = compact_and_join(pieces, &count);
    for (int64_t i = 0; i < count; i++) {
        hccl_free_layout(pieces[i].inner);
    }
    return joined;
}

hccl_layout *hccl_layout_of_array(int dimensions, const int64_t *shape, const int64_t *strides,
                                  int64_t item_bytes) {
    int outermost = 0;
    while (outermost < dimensions && shape[outermost] == 1) {
        outermost++;
    }
    piece row = run_piece(0, item_bytes);
    for (int i = dimensions - 1; i > outermost; i--) {
        row = repeat_piece(row, shape[i], strides[i]);
    }
    return repeat_without_end(row, outermost < dimensions ? strides[outermost] : item_bytes);
}
