/* MPI's datatypes, flattened once into layouts. */
#include <pthread.h>
#include <stdlib.h>

#include "mpi/calls.h"
#include "mpi/flattening.h"
#include "mpi/pmpi.h"

enum { BUCKET_BITS = 8, FEWEST_PARTS_OF_LONG_STRUCT = 16 };

hccl_datatype_facts facts;
_Atomic uint64_t hccl_datatypes_freed;

static struct {
    pthread_mutex_t mutex; /* Recursive, since MPI may call an error handler under it. */
    record *_Atomic predefined[1 << BUCKET_BITS];
    /* MPI reuses handles, so an attribute tells us when one is freed. Reading the record from that
       attribute would be much slower than a table. */
    handle_table derived;
    pthread_mutex_t derived_mutex; /* MPI may hold a lock of its own when it tells us. */
    int keyval;
    bool parts_are_copies; /* Open MPI makes a new one for each question, which no one else sees. */
    /* Each long struct that comes to a call of ours lets one more be flattened when it is made. So
       a program that uses its structs only in messages pays nothing. */
    atomic_long structs_to_flatten_early;
} cache = {.mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
           .derived_mutex = PTHREAD_MUTEX_INITIALIZER};

/* ---- Asking MPI ---- */

typedef struct {
    int64_t integers, addresses, large_counts, types;
    int combiner;
} envelope;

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
    bool has_programs_parts; /* Its parts are the program's own handles, and not MPI's answers. */
    int64_t described; /* So many parts have their records, or have failed. */
    int64_t memory[];
} decoding;

static bool has_copied_parts(const decoding *it) {
    return it && cache.parts_are_copies && !it->has_programs_parts;
}

static bool is_private_copy(const decoding *it) {
    return has_copied_parts(it->outer) && !is_predefined(it->sizes.combiner);
}

static decoding *new_decoding(hccl_handle handle, envelope sizes, decoding *outer) {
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
    return it;
}

static decoding *begin_decoding(hccl_handle handle, decoding *outer) {
    envelope sizes = {0};
    decoding *it = read_envelope(handle, &sizes) ? NULL : new_decoding(handle, sizes, outer);
    if (it && has_contents(sizes.combiner) && read_contents(handle, &sizes, &it->given)) {
        free(it);
        return NULL;
    }
    return it;
}

/* Lays the arguments out as MPI would give them back. */
static decoding *begin_decoding_struct(hccl_handle handle, const hccl_struct_arguments *given) {
    int64_t count = given->count;
    envelope sizes = given->has_large_counts
                         ? (envelope){0, 0, 2 * count + 1, count, facts.structure}
                         : (envelope){count + 1, count, 0, count, facts.structure};
    decoding *it = new_decoding(handle, sizes, NULL);
    if (it) {
        numbers counts = *it->given.counts;
        put_many(&counts, counts.wide ? (void *)&count : &(int){count}, 1);
        put_many(&counts, given->lengths, count);
        numbers addresses = given->has_large_counts ? counts : *it->given.addresses;
        put_many(&addresses, given->displacements, count);
        it->given.types = (void *)given->types;
        it->has_programs_parts = true;
    }
    return it;
}

static bool describe(record *it, decoding *from) {
    hccl_datatype *datatype = &it->public;
    int combiner = from->sizes.combiner;
    for (int64_t i = 0; i < from->described; i++) {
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
        find_element(datatype, combiner, &from->given, from->described);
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
    return &cache.predefined[index_of_handle(handle, BUCKET_BITS)];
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

/* Needs `derived_mutex`. NULL if it has no record yet. */
static record *find_described(hccl_handle handle, bool is_copy) {
    record *it = find_predefined(handle);
    if (it || is_copy) {
        return it && it->described ? it : NULL;
    }
    handle_entry *entry = find_handle_entry(&cache.derived, handle);
    return entry ? (record *)((char *)entry - offsetof(record, entry)) : NULL;
}

static void remove_derived(record *it) {
    pthread_mutex_lock(&cache.derived_mutex);
    remove_handle_entry(&cache.derived, &it->entry);
    pthread_mutex_unlock(&cache.derived_mutex);
}

static bool add_derived(record *it) {
    it->entry.handle = it->public.handle;
    pthread_mutex_lock(&cache.derived_mutex);
    bool is_added = add_handle_entry(&cache.derived, &it->entry);
    pthread_mutex_unlock(&cache.derived_mutex);
    if (is_added && PMPI(Type_set_attr, it->public.handle, cache.keyval, it)) {
        remove_derived(it);
        return false;
    }
    return is_added;
}

static record *make_record(decoding *from) {
    record *it = find_predefined(from->handle);
    if (it) {
        return describe(it, from) ? it : NULL;
    }
    it = new_record(
        (hccl_named_datatype){from->handle, facts.structured_element, 1, HCCL_NOT_A_PAIR});
    bool is_cached = !is_predefined(from->sizes.combiner) && !is_private_copy(from);
    if (it) {
        it->is_unused_long_struct = from->sizes.types >= FEWEST_PARTS_OF_LONG_STRUCT;
    }
    if (!it || !describe(it, from) || (is_cached && !add_derived(it))) {
        hccl_release_datatype((hccl_datatype *)it);
        return NULL;
    }
    if (it->public.predefined) {
        add_predefined(it);
    }
    return it;
}

static bool is_derived(const hccl_datatype *datatype, hccl_handle handle) {
    envelope sizes = {0};
    return datatype ? !datatype->predefined
                    : !read_envelope(handle, &sizes) && !is_predefined(sizes.combiner);
}

/* Returns the outer one. */
static decoding *end_decoding(decoding *it) {
    for (int64_t i = 0; !it->has_programs_parts && i < it->described; i++) {
        const hccl_datatype *part = (const hccl_datatype *)it->given.parts[i];
        if (is_derived(part, read_handle(it->given.types, i))) {
            PMPI(Type_free, (char *)it->given.types + i * mpi.handle_bytes);
        }
        if (has_copied_parts(it)) {
            hccl_release_datatype(part);
        }
    }
    decoding *outer = it->outer;
    free(it);
    return outer;
}

/* Goes on to the next part that has no record. Returns false if there is none. */
static bool skip_described_parts(decoding *it) {
    bool are_copies = has_copied_parts(it);
    int64_t i = it->described;
    pthread_mutex_lock(&cache.derived_mutex);
    for (; i < it->sizes.types; i++) {
        if (cache.derived.count && i + 2 * PARTS_AHEAD < it->sizes.types) {
            prefetch_bucket(&cache.derived, read_handle(it->given.types, i + 2 * PARTS_AHEAD));
            prefetch_entry(&cache.derived, read_handle(it->given.types, i + PARTS_AHEAD));
        }
        if (!(it->given.parts[i] = find_described(read_handle(it->given.types, i), are_copies))) {
            break;
        }
    }
    pthread_mutex_unlock(&cache.derived_mutex);
    return (it->described = i) < it->sizes.types;
}

/* Needs the mutex, and ends the decoding. The record lasts as long as the handle. */
static record *decode(decoding *top) {
    record *it = NULL;
    while (top) {
        if (skip_described_parts(top)) {
            decoding *inner = begin_decoding(read_handle(top->given.types, top->described), top);
            if (inner) {
                top = inner;
                continue;
            }
            it = NULL;
        } else {
            it = make_record(top);
            top = end_decoding(top);
        }
        if (top) {
            top->given.parts[top->described++] = it;
        }
    }
    return it;
}

/* NULL if it has no record yet. */
static record *acquire_described(hccl_handle handle) {
    pthread_mutex_lock(&cache.derived_mutex);
    record *it = find_described(handle, false);
    if (it && !it->public.predefined) {
        it->owners++;
        if (it->is_unused_long_struct) {
            it->is_unused_long_struct = false;
            cache.structs_to_flatten_early++;
        }
    }
    pthread_mutex_unlock(&cache.derived_mutex);
    return it;
}

const hccl_datatype *hccl_acquire_datatype(hccl_handle handle) {
    record *it = find_predefined(handle);
    if ((it && it->described) || (it = acquire_described(handle))) {
        return &it->public;
    }
    pthread_mutex_lock(&cache.mutex);
    if (!(it = acquire_described(handle)) && decode(begin_decoding(handle, NULL))) {
        it = acquire_described(handle);
    }
    pthread_mutex_unlock(&cache.mutex);
    return (hccl_datatype *)it;
}

void hccl_acquire_datatype_again(const hccl_datatype *derived) { ((record *)derived)->owners++; }

void hccl_note_new_struct(hccl_handle handle, const hccl_struct_arguments *given) {
    if (given->count >= FEWEST_PARTS_OF_LONG_STRUCT && cache.structs_to_flatten_early > 0 &&
        !pthread_mutex_trylock(&cache.mutex)) {
        cache.structs_to_flatten_early--;
        decode(begin_decoding_struct(handle, given));
        pthread_mutex_unlock(&cache.mutex);
    }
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
    hccl_datatypes_freed++;
    remove_derived(attribute);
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
