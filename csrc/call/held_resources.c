#include "call/held_resources.h"

#include <stdlib.h>
#include <string.h>

#include "engine/finalize.h"
#include "mpi/pmpi.h"

bool grow_held(held_resources *held) {
    held_resource *grown = malloc(2 * held->room * sizeof *grown);
    if (!grown) {
        return false;
    }
    memcpy(grown, held->each, held->count * sizeof *grown);
    if (held->each != held->first) {
        free(held->each);
    }
    held->each = grown;
    held->room *= 2;
    return true;
}

void *hold_memory(held_resources *held, size_t bytes) {
    size_t start = held->memory_used, words = (bytes + 7) / 8;
    if (start + words > sizeof held->memory / 8) {
        return hold(held, free, malloc(bytes));
    }
    held->memory_used += words;
    return held->memory + start;
}

static void release_datatype(void *datatype) { hccl_release_datatype(datatype); }

const hccl_datatype *hold_datatype(held_resources *held, hccl_handle handle) {
    const hccl_datatype *datatype = hccl_acquire_datatype(handle);
    if (!datatype) {
        refuse(HCCL_BAD_DATATYPE, "the call has a datatype that MPI cannot describe");
        return NULL;
    }
    return datatype->predefined ? datatype : hold(held, release_datatype, (void *)datatype);
}

void hold_datatype_again(held_resources *held, const hccl_datatype *derived) {
    hccl_acquire_datatype_again(derived);
    hold(held, release_datatype, (void *)derived);
}

static void free_keeper(void *datatype) {
    if (!hccl_has_finalized()) {
        PMPI(Type_free, narrow(&(hccl_handle){(hccl_handle)datatype}));
    }
}

/* A datatype that refers to another keeps it alive, and unlike a duplicate runs no callback. */
bool keep_datatypes_in_mpi(held_resources *held) {
    for (int i = 0, count = held->count; i < count; i++) {
        const hccl_datatype *datatype = held->each[i].resource;
        hccl_handle keeper = 0;
        if (held->each[i].release == release_datatype &&
            !PMPI(Type_contiguous, 1, datatype->handle, &keeper) &&
            !hold(held, free_keeper, (void *)read_handle(&keeper, 0))) {
            return false;
        }
    }
    return true;
}

void move_held(held_resources *to, held_resources *from) {
    *to = *from;
    to->each = from->each == from->first ? to->first : from->each;
    for (held_resource *it = to->each; it < to->each + to->count; it++) {
        uintptr_t offset = (uintptr_t)it->resource - (uintptr_t)from->memory;
        it->resource = offset < sizeof to->memory ? (char *)to->memory + offset : it->resource;
    }
    hold_nothing(from);
}

void release_held(held_resources *held) {
    while (held->count) {
        held_resource last = held->each[--held->count];
        last.release(last.resource);
    }
    if (held->each != held->first) {
        free(held->each);
    }
    hold_nothing(held);
}
