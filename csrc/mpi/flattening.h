/* Finds a datatype's layout and elements from its constructor's arguments. For datatype.c only. */
#pragma once

#include <string.h>

#include "mpi/datatype.h"
#include "mpi/handle_table.h"
#include "mpi/layout_tree.h"

extern hccl_datatype_facts facts;

typedef struct record {
    hccl_datatype public;
    piece instance;
    atomic_long owners;    /* The attribute and each acquirer. Predefined records never end. */
    atomic_bool described; /* Open MPI names datatypes that it lacks, and fails if asked. */
    bool is_unused_long_struct;
    struct record *next; /* In a bucket of `predefined`. */
    handle_entry entry;  /* In `derived`. */
} record;

/* The records of a long struct's parts lie all over memory, so loops ask for them this early. */
enum { PARTS_AHEAD = 12 };

/* An array of int or of int64_t. */
typedef struct {
    char *next;
    bool wide;
} numbers;

static inline int64_t number(numbers from, int64_t i) {
    return from.wide ? ((int64_t *)from.next)[i] : ((int *)from.next)[i];
}

static inline numbers take_many(numbers *from, int64_t count) {
    numbers taken = *from;
    from->next += count * (from->wide ? sizeof(int64_t) : sizeof(int));
    return taken;
}

static inline int64_t take(numbers *from) { return number(take_many(from, 1), 0); }

static inline void put_many(numbers *to, const void *from, int64_t count) {
    char *first = take_many(to, count).next;
    memcpy(first, from, to->next - first);
}

/* A constructor's arguments. A large-count one has its counts and addresses in a list apart. */
typedef struct {
    numbers lists[3], *integers, *counts, *addresses;
    void *types;
    const record **parts;
} contents;

piece flatten(const hccl_datatype *datatype, int combiner, contents *it);
piece flatten_pair(const hccl_datatype *pair, int64_t index_bytes);

void find_element(hccl_datatype *it, int combiner, const contents *given, int64_t parts);
/* NULL for other combiners. */
const uint8_t *f90_elements(int combiner);
void find_element_by_size(hccl_datatype *it, const uint8_t *elements, int64_t bytes);
void find_element_of_fortran_pair(hccl_datatype *it);
