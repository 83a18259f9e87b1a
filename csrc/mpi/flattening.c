#include "mpi/flattening.h"

#include <stdlib.h>

#include "kernels/elements.h"
#include "mpi/pmpi.h"

enum { BLOCKS_IN_A_BATCH = 2048 };

/* ---- Constructors ---- */

static piece block_of(const record *part, int64_t length) {
    return repeat_piece(share_piece(part->instance), length, part->public.extent);
}

static bool is_dense(const record *part) {
    return !part->instance.inner && part->instance.size == part->public.extent;
}

static void prefetch_layout(const hccl_layout *layout) {
    if (layout) {
        __builtin_prefetch(layout);
        __builtin_prefetch(&layout->inners);
    }
}

static piece flatten_vector(contents *it, bool in_bytes) {
    const record *part = it->parts[0];
    int64_t count = take(it->counts), length = take(it->counts);
    int64_t stride = in_bytes ? take(it->addresses) : take(it->counts) * part->public.extent;
    return repeat_piece(block_of(part, length), count, stride);
}

/* The indexed constructors and struct. A long list is joined in batches, which stay in the cache:
   fresh memory for all its pieces would cost more than the rest of the work. */
static piece flatten_blocks(contents *it, int combiner) {
    bool one_length = combiner == facts.indexed_block || combiner == facts.hindexed_block;
    bool in_bytes = combiner != facts.indexed && combiner != facts.indexed_block;
    int64_t count = take(it->counts), room = smaller(count, BLOCKS_IN_A_BATCH);
    if (!count) {
        return run_piece(0, 0);
    }
    numbers lengths = take_many(it->counts, one_length ? 1 : count);
    numbers displacements = in_bytes ? *it->addresses : *it->counts;
    piece *blocks = malloc((2 * room + count / room + 1) * sizeof *blocks), block = {0};
    if (!blocks) {
        return FAILED_PIECE;
    }
    piece *made = blocks + room, *batches = made + room;
    int64_t batch_count = 0;
    for (int64_t first = 0; first < count; first += room) {
        const record *last_part = NULL;
        int64_t end = smaller(first + room, count), last_length = 0, made_count = 0;
        for (int64_t i = first; i < end; i++) {
            const record *part = it->parts[combiner == facts.structure ? i : 0];
            if (combiner == facts.structure && i + PARTS_AHEAD < count) {
                __builtin_prefetch(&it->parts[i + PARTS_AHEAD]->public.extent);
                __builtin_prefetch(&it->parts[i + PARTS_AHEAD]->instance.inner);
                prefetch_layout(part->instance.inner);
            }
            int64_t length = number(lengths, one_length ? 0 : i);
            if (is_dense(part)) {
                block = run_piece(part->instance.offset, length * part->instance.size);
            } else if (length == 1) {
                block = part->instance;
            } else if (part != last_part || length != last_length) {
                block = made[made_count++] = block_of(part, length);
            }
            last_part = part;
            last_length = length;
            int64_t unit = in_bytes ? 1 : part->public.extent;
            blocks[i - first] = shift_piece(block, number(displacements, i) * unit);
        }
        batches[batch_count++] = join_borrowed_pieces(blocks, end - first);
        while (made_count) {
            hccl_free_layout(made[--made_count].inner);
        }
    }
    piece joined = batch_count == 1 ? batches[0] : join_pieces(batches, batch_count);
    free(blocks);
    return joined;
}

static piece flatten_subarray(contents *it) {
    int64_t dimensions = take(it->integers), stride = it->parts[0]->public.extent;
    numbers sizes = take_many(it->counts, dimensions);
    numbers subsizes = take_many(it->counts, dimensions);
    numbers starts = take_many(it->counts, dimensions);
    bool last_is_fastest = take(it->integers) == facts.order_c;
    piece made = share_piece(it->parts[0]->instance);
    for (int64_t level = 0; level < dimensions; level++) {
        int64_t i = last_is_fastest ? dimensions - 1 - level : level;
        made = repeat_piece(made, number(subsizes, i), stride);
        made = shift_piece(made, number(starts, i) * stride);
        stride *= number(sizes, i);
    }
    return made;
}

/* One process's share of `size` items, when blocks of `length` are dealt to `processes` in turn. */
static piece deal_blocks(piece item, int64_t stride, int64_t size, int64_t length,
                         int64_t processes, int64_t coordinate) {
    if (coordinate * length >= size) {
        return repeat_piece(item, 0, 0);
    }
    int64_t first = coordinate * length, period = processes * length;
    int64_t whole = (size - first + period - length) / period, last = first + whole * period;
    piece block = repeat_piece(share_piece(item), whole ? length : 0, stride);
    piece parts[] = {
        shift_piece(repeat_piece(block, whole, whole > 1 ? period * stride : 0), first * stride),
        last < size ? shift_piece(repeat_piece(item, size - last, stride), last * stride)
                    : repeat_piece(item, 0, 0),
    };
    return join_pieces(parts, 2);
}

static piece flatten_darray(contents *it) {
    take(it->integers); /* The number of processes. */
    int64_t rank = take(it->integers), dimensions = take(it->integers);
    numbers sizes = take_many(it->counts, dimensions);
    numbers distributions = take_many(it->integers, dimensions);
    numbers lengths = take_many(it->integers, dimensions);
    numbers grid = take_many(it->integers, dimensions);
    bool last_is_fastest = take(it->integers) == facts.order_c;
    int64_t stride = it->parts[0]->public.extent;
    piece made = share_piece(it->parts[0]->instance);
    for (int64_t level = 0; level < dimensions; level++) {
        int64_t i = last_is_fastest ? dimensions - 1 - level : level;
        int64_t size = number(sizes, i), length = number(lengths, i), processes = number(grid, i);
        int64_t distribution = number(distributions, i), coordinate = rank;
        for (int64_t later = i + 1; later < dimensions; later++) {
            coordinate /= number(grid, later); /* The grid is in C order, whatever the array's. */
        }
        if (distribution == facts.distribute_none || length == facts.default_darg) {
            length = distribution == facts.distribute_cyclic ? 1 : (size - 1) / processes + 1;
        }
        made = deal_blocks(made, stride, size, length, processes, coordinate % processes);
        stride *= size;
    }
    return made;
}

/* Padding may lie between the value and its index. */
piece flatten_pair(const hccl_datatype *pair, int64_t index_bytes) {
    int64_t end;
    if (PMPI(Type_get_true_extent_x, pair->handle, &(int64_t){0}, &end)) {
        return FAILED_PIECE;
    }
    piece parts[] = {run_piece(0, pair->size - index_bytes),
                     run_piece(end - index_bytes, index_bytes)};
    return join_pieces(parts, 2);
}

piece flatten(const hccl_datatype *datatype, int combiner, contents *it) {
    if (combiner == facts.dup || combiner == facts.resized) {
        return share_piece(it->parts[0]->instance);
    }
    if (combiner == facts.contiguous) {
        return block_of(it->parts[0], take(it->counts));
    }
    if (combiner == facts.vector || combiner == facts.hvector) {
        return flatten_vector(it, combiner == facts.hvector);
    }
    if (combiner == facts.indexed || combiner == facts.hindexed || combiner == facts.structure ||
        combiner == facts.indexed_block || combiner == facts.hindexed_block) {
        return flatten_blocks(it, combiner);
    }
    if (combiner == facts.subarray) {
        return flatten_subarray(it);
    }
    if (combiner == facts.darray) {
        return flatten_darray(it);
    }
    return combiner == facts.value_index ? flatten_pair(datatype, it->parts[1]->public.size)
                                         : FAILED_PIECE;
}

/* ---- Elements ---- */

static bool is_single_byte(const hccl_datatype *it) {
    return it->element_bytes == 1 && it->element != facts.structured_element;
}

/* Mixed single bytes are bytes, and any other mixture is structured. */
void find_element(hccl_datatype *it, int combiner, const contents *given, int64_t parts) {
    bool is_first = true;
    for (int64_t i = 0; i < parts; i++) {
        const hccl_datatype *part = &given->parts[i]->public;
        __builtin_prefetch(&given->parts[smaller(i + PARTS_AHEAD, parts - 1)]->public.size);
        __builtin_prefetch(&given->parts[smaller(i + PARTS_AHEAD, parts - 1)]->public.element);
        bool is_unused = combiner == facts.structure && it->size && !number(*given->counts, 1 + i);
        if (!part->size || is_unused) {
            continue;
        }
        if (is_first) {
            it->element = part->element;
            it->element_bytes = part->element_bytes;
        } else if (it->element != part->element) {
            bool are_bytes = is_single_byte(it) && is_single_byte(part);
            it->element = are_bytes ? facts.byte_element : facts.structured_element;
            it->element_bytes = 1;
        }
        bool is_same_pair = is_first || it->pair_value == part->pair_value;
        it->pair_value = is_same_pair ? part->pair_value : HCCL_NOT_A_PAIR;
        is_first = false;
    }
}

const uint8_t *f90_elements(int combiner) {
    return combiner == facts.f90_integer   ? facts.integer_elements
           : combiner == facts.f90_real    ? facts.real_elements
           : combiner == facts.f90_complex ? facts.complex_elements
                                           : NULL;
}

void find_element_by_size(hccl_datatype *it, const uint8_t *elements, int64_t bytes) {
    for (size_t log2 = 0; log2 < sizeof facts.real_elements; log2++) {
        if (bytes == 1 << log2 && elements[log2] != facts.structured_element) {
            it->element = elements[log2];
            it->element_bytes = bytes;
        }
    }
}

/* mpi4py does not list MPI_2INTEGER, MPI_2REAL and MPI_2DOUBLE_PRECISION. */
void find_element_of_fortran_pair(hccl_datatype *it) {
    char name[256] = "";
    int length;
    PMPI(Type_get_name, it->handle, name, &length);
    if (strncmp(name, "MPI_2", 5) == 0 && name[5] != 'C' /* Complex. */) {
        bool is_integer = name[5] == 'I';
        find_element_by_size(it, is_integer ? facts.integer_elements : facts.real_elements,
                             it->size / 2);
        it->pair_value = it->element == HCCL_INT32     ? HCCL_INT32
                         : it->element == HCCL_FLOAT32 ? HCCL_COMPLEX64
                         : it->element == HCCL_FLOAT64 ? HCCL_COMPLEX128
                                                       : HCCL_NOT_A_PAIR;
    }
}
