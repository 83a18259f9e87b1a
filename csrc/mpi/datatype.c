/* MPI's datatypes, flattened once into layouts. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "mpi/calls.h"
#include "mpi/layout_tree.h"
#include "mpi/pmpi.h"

typedef struct record {
    hccl_datatype public;
    piece instance;
    atomic_long owners;    /* The attribute and each acquirer. Predefined records never end. */
    atomic_bool described; /* Open MPI names datatypes that it lacks, and fails if asked. */
    struct record *next;   /* In a bucket of `predefined`. */
} record;

enum { BUCKET_BITS = 8, BLOCKS_IN_A_BATCH = 2048 };

static hccl_datatype_facts facts;

static struct {
    pthread_mutex_t mutex; /* Recursive, since MPI may call an error handler under it. */
    record *_Atomic predefined[1 << BUCKET_BITS];
    int keyval; /* Of the attribute that holds any other datatype's record. */
    bool parts_are_copies; /* Open MPI makes a new one for each question, which no one else sees. */
} cache = {.mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};

/* ---- Asking MPI ---- */

/* An array of int or of int64_t. */
typedef struct {
    char *next;
    bool wide;
} numbers;

static int64_t number(numbers from, int64_t i) {
    return from.wide ? ((int64_t *)from.next)[i] : ((int *)from.next)[i];
}

static numbers take_many(numbers *from, int64_t count) {
    numbers taken = *from;
    from->next += count * (from->wide ? sizeof(int64_t) : sizeof(int));
    return taken;
}

static int64_t take(numbers *from) { return number(take_many(from, 1), 0); }

typedef struct {
    int64_t integers, addresses, large_counts, types;
    int combiner;
} envelope;

/* A constructor's arguments. A large-count one has its counts and addresses in a list apart. */
typedef struct {
    numbers lists[3], *integers, *counts, *addresses;
    void *types;
    const record **parts;
} contents;

static int read_envelope(hccl_handle handle, envelope *it) {
    if (mpi_functions.Type_get_envelope_c) {
        return PMPI(Type_get_envelope_c, handle, &it->integers, &it->addresses, &it->large_counts,
                    &it->types, &it->combiner);
    }
    int integers = 0, addresses = 0, types = 0;
    int error = PMPI(Type_get_envelope, handle, &integers, &addresses, &types, &it->combiner);
    *it = (envelope){integers, addresses, 0, types, it->combiner};
    return error;
}

static int read_contents(hccl_handle handle, const envelope *sizes, contents *it) {
    void *integers = it->lists[0].next, *addresses = it->lists[1].next;
    if (mpi_functions.Type_get_contents_c) {
        return PMPI(Type_get_contents_c, handle, sizes->integers, sizes->addresses,
                    sizes->large_counts, sizes->types, integers, addresses, it->lists[2].next,
                    it->types);
    }
    return PMPI(Type_get_contents, handle, (int)sizes->integers, (int)sizes->addresses,
                (int)sizes->types, integers, addresses, it->types);
}

static record *read_attribute(hccl_handle handle) {
    void *value = NULL;
    int found = 0;
    PMPI(Type_get_attr, handle, cache.keyval, &value, &found);
    return found ? value : NULL;
}

/* ---- Constructors ---- */

static piece block_of(const record *part, int64_t length) {
    return repeat_piece(share_piece(part->instance), length, part->public.extent);
}

static bool is_dense(const record *part) {
    return !part->instance.inner && part->instance.size == part->public.extent;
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
    piece *blocks = malloc((room + count / room + 1) * sizeof *blocks), block = {0};
    if (!blocks) {
        return FAILED_PIECE;
    }
    piece *batches = blocks + room;
    int64_t batch_count = 0;
    for (int64_t first = 0; first < count; first += room) {
        const record *last_part = NULL;
        int64_t end = smaller(first + room, count), last_length = 0;
        for (int64_t i = first; i < end; i++) {
            const record *part = it->parts[combiner == facts.structure ? i : 0];
            int64_t length = number(lengths, one_length ? 0 : i);
            if (is_dense(part)) {
                block = run_piece(part->instance.offset, length * part->instance.size);
            } else {
                bool repeats = part == last_part && length == last_length;
                block = repeats ? share_piece(block) : block_of(part, length);
            }
            last_part = part;
            last_length = length;
            int64_t unit = in_bytes ? 1 : part->public.extent;
            blocks[i - first] = shift_piece(block, number(displacements, i) * unit);
        }
        batches[batch_count++] = join_pieces(blocks, end - first);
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
static piece flatten_pair(const hccl_datatype *pair, int64_t index_bytes) {
    int64_t end;
    if (PMPI(Type_get_true_extent_x, pair->handle, &(int64_t){0}, &end)) {
        return FAILED_PIECE;
    }
    piece parts[] = {run_piece(0, pair->size - index_bytes),
                     run_piece(end - index_bytes, index_bytes)};
    return join_pieces(parts, 2);
}

static piece flatten(const hccl_datatype *datatype, int combiner, contents *it) {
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
static void find_element(hccl_datatype *it, int combiner, const contents *given, int64_t parts) {
    bool is_first = true;
    for (int64_t i = 0; i < parts; i++) {
        const hccl_datatype *part = &given->parts[i]->public;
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

/* NULL for other combiners. */
static const uint8_t *f90_elements(int combiner) {
    return combiner == facts.f90_integer   ? facts.integer_elements
           : combiner == facts.f90_real    ? facts.real_elements
           : combiner == facts.f90_complex ? facts.complex_elements
                                           : NULL;
}

static void find_element_by_size(hccl_datatype *it, const uint8_t *elements, int64_t bytes) {
    for (size_t log2 = 0; log2 < sizeof facts.real_elements; log2++) {
        if (bytes == 1 << log2 && elements[log2] != facts.structured_element) {
            it->element = elements[log2];
            it->element_bytes = bytes;
        }
    }
}

/* mpi4py does not list MPI_2INTEGER, MPI_2REAL and MPI_2DOUBLE_PRECISION. */
static void find_element_of_fortran_pair(hccl_datatype *it) {
    char name[256] = "";
    int length;
    PMPI(Type_get_name, it->handle, name, &length);
    if (strncmp(name, "MPI_2", 5) == 0 && name[5] != 'C' /* Complex. */) {
        bool is_integer = name[5] == 'I';
        find_element_by_size(it, is_integer ? facts.integer_elements : facts.real_elements,
                             it->size / 2);
    }
}

/* ---- Records ---- */

static bool is_predefined(int combiner) {
    return combiner == facts.named || combiner == facts.value_index || f90_elements(combiner);
}

static bool has_contents(int combiner) {
    return combiner != facts.named && !f90_elements(combiner);
}

/* A datatype that waits for the records of its parts. These make a stack on the heap, because
   datatypes may nest deeper than a thread's stack would hold. */
typedef struct decoding {
    struct decoding *outer;
    hccl_handle handle;
    envelope sizes;
    contents given;
    int64_t acquired;
    int64_t memory[];
} decoding;

static bool is_private_copy(const decoding *it) {
    return it->outer && cache.parts_are_copies && !is_predefined(it->sizes.combiner);
}

static decoding *begin_decoding(hccl_handle handle, decoding *outer) {
    envelope sizes = {0};
    if (read_envelope(handle, &sizes)) {
        return NULL;
    }
    /* Words suit every list. One more keeps all pointers inside, which MPI may check. */
    int64_t words = sizes.integers + sizes.addresses + sizes.large_counts + 2 * sizes.types;
    decoding *it = malloc(sizeof *it + (words + 1) * sizeof *it->memory);
    if (!it) {
        return NULL;
    }
    int64_t *addresses = it->memory + sizes.integers, *large_counts = addresses + sizes.addresses;
    int64_t *types = large_counts + sizes.large_counts;
    *it = (decoding){.outer = outer, .handle = handle, .sizes = sizes};
    it->given = (contents){
        .lists = {{(char *)it->memory, false},
                  {(char *)addresses, sizeof(intptr_t) == sizeof(int64_t)},
                  {(char *)large_counts, true}},
        .integers = &it->given.lists[0],
        .counts = &it->given.lists[sizes.large_counts ? 2 : 0],
        .addresses = &it->given.lists[sizes.large_counts ? 2 : 1],
        .types = types,
        .parts = (const record **)(types + sizes.types),
    };
    if (has_contents(sizes.combiner) && read_contents(handle, &sizes, &it->given)) {
        free(it);
        return NULL;
    }
    return it;
}

static bool describe(record *it, decoding *from) {
    hccl_datatype *datatype = &it->public;
    int combiner = from->sizes.combiner;
    for (int64_t i = 0; i < from->acquired; i++) {
        if (!from->given.parts[i]) {
            return false;
        }
    }
    if (PMPI(Type_size_x, datatype->handle, &datatype->size) ||
        PMPI(Type_get_extent_x, datatype->handle, &(int64_t){0}, &datatype->extent)) {
        return false;
    }
    piece instance = run_piece(0, datatype->size);
    if (datatype->pair_value != HCCL_NOT_A_PAIR) {
        instance = flatten_pair(datatype, sizeof(int));
    } else if (has_contents(combiner)) {
        find_element(datatype, combiner, &from->given, from->acquired);
        instance = flatten(datatype, combiner, &from->given);
    } else if (f90_elements(combiner)) {
        find_element_by_size(datatype, f90_elements(combiner), datatype->size);
    } else if (datatype->element == facts.structured_element) {
        find_element_of_fortran_pair(datatype);
    }
    if (instance.size != datatype->size ||
        (instance.size > 0 && !is_private_copy(from) &&
         !(datatype->layout = repeat_without_end(share_piece(instance), datatype->extent)))) {
        hccl_free_layout(instance.inner);
        return false;
    }
    it->instance = instance;
    datatype->true_start = instance.size ? low_of(instance) : 0;
    datatype->true_end = instance.size ? high_of(instance) : 0;
    datatype->one_run = !instance.inner;
    datatype->predefined = is_predefined(combiner);
    return it->described = instance.size >= 0;
}

static record *new_record(hccl_named_datatype given) {
    record *it = malloc(sizeof *it);
    if (it) {
        *it = (record){.owners = 1,
                       .public = {.handle = given.handle,
                                  .element = given.element,
                                  .element_bytes = given.element_bytes,
                                  .pair_value = given.pair_value}};
    }
    return it;
}

static record *_Atomic *bucket_of(hccl_handle handle) {
    return &cache.predefined[handle * UINT64_C(0x9E3779B97F4A7C15) >> (64 - BUCKET_BITS)];
}

static void add_predefined(record *it) {
    it->next = *bucket_of(it->public.handle);
    *bucket_of(it->public.handle) = it;
}

static record *find_predefined(hccl_handle handle) {
    record *it = *bucket_of(handle);
    while (it && it->public.handle != handle) {
        it = it->next;
    }
    return it;
}

static record *make_record(decoding *from) {
    record *it = find_predefined(from->handle);
    if (it) {
        return describe(it, from) ? it : NULL;
    }
    it = new_record(
        (hccl_named_datatype){from->handle, facts.structured_element, 1, HCCL_NOT_A_PAIR});
    bool is_cached = !is_predefined(from->sizes.combiner) && !is_private_copy(from);
    if (!it || !describe(it, from) ||
        (is_cached && PMPI(Type_set_attr, from->handle, cache.keyval, it))) {
        hccl_release_datatype((hccl_datatype *)it);
        return NULL;
    }
    it->public.predefined ? add_predefined(it) : (void)(it->owners += is_cached);
    return it;
}

/* Returns the outer one. */
static decoding *end_decoding(decoding *it) {
    for (int64_t i = 0; i < it->acquired; i++) {
        const hccl_datatype *part = (const hccl_datatype *)it->given.parts[i];
        envelope own = {0};
        if (part ? !part->predefined
                 : !read_envelope(read_handle(it->given.types, i), &own) &&
                       !is_predefined(own.combiner)) {
            PMPI(Type_free, (char *)it->given.types + i * mpi.handle_bytes);
        }
        hccl_release_datatype(part);
    }
    decoding *outer = it->outer;
    free(it);
    return outer;
}

static record *acquire_if_described(hccl_handle handle, bool is_part) {
    record *it = find_predefined(handle);
    if (!it && !(is_part && cache.parts_are_copies) && (it = read_attribute(handle))) {
        it->owners++;
    }
    return it && it->described ? it : NULL;
}

/* Needs the mutex. */
static record *acquire(hccl_handle handle) {
    for (decoding *top = NULL;;) {
        record *it;
        if (top && top->acquired == top->sizes.types) {
            it = make_record(top);
            top = end_decoding(top);
        } else {
            handle = top ? read_handle(top->given.types, top->acquired) : handle;
            it = acquire_if_described(handle, top);
            decoding *begun = it ? NULL : begin_decoding(handle, top);
            if (begun) {
                top = begun;
                continue;
            }
        }
        if (!top) {
            return it;
        }
        top->given.parts[top->acquired++] = it;
    }
}

const hccl_datatype *hccl_acquire_datatype(hccl_handle handle) {
    record *it = find_predefined(handle);
    if (!it || !it->described) {
        pthread_mutex_lock(&cache.mutex);
        it = acquire(handle);
        pthread_mutex_unlock(&cache.mutex);
    }
    return (hccl_datatype *)it;
}

int64_t hccl_size_of_predefined(hccl_handle handle) {
    const record *it = find_predefined(handle);
    return it && (it->described || hccl_acquire_datatype(handle)) ? it->public.size : 0;
}

void hccl_release_datatype(const hccl_datatype *datatype) {
    record *it = (record *)datatype;
    if (it && !datatype->predefined && atomic_fetch_sub(&it->owners, 1) == 1) {
        hccl_free_layout((hccl_layout *)datatype->layout);
        hccl_free_layout(it->instance.inner);
        free(it);
    }
}

/* ---- Set-up ---- */

static int release_attribute(hccl_handle type, int keyval, void *attribute, void *extra) {
    (void)type, (void)keyval, (void)extra;
    hccl_release_datatype(attribute);
    return 0;
}

static bool find_whether_parts_are_copies(void) {
    hccl_handle inner = 0, outer = 0, part = 0;
    PMPI(Type_contiguous, 2, mpi.byte, &inner);
    PMPI(Type_contiguous, 2, read_handle(&inner, 0), &outer);
    PMPI(Type_get_contents, read_handle(&outer, 0), 1, 0, 1, &(int){0}, &(intptr_t){0}, &part);
    bool differ = part != inner;
    PMPI(Type_free, &part);
    PMPI(Type_free, &outer);
    PMPI(Type_free, &inner);
    return differ;
}

bool hccl_learn_datatypes(const hccl_datatype_facts *given, const hccl_named_datatype *named,
                          int count) {
    facts = *given;
    cache.parts_are_copies = find_whether_parts_are_copies();
    for (int i = 0; i < count; i++) {
        record *it = new_record(named[i]);
        if (!it) {
            return false;
        }
        add_predefined(it);
    }
    /* A duplicate has a handle of its own, and so does not inherit the record. */
    return !PMPI(Type_create_keyval, mpi_copy_no_attribute, release_attribute, &cache.keyval, NULL);
}
