/* What must live as long as a call: its buffers' owners, datatypes, tables and plan. */
#pragma once

#include "call/refusal.h"
#include "kernels/common.h"
#include "plan/arguments.h"

typedef struct {
    void (*release)(void *);
    void *resource;
} held_resource;

/* Most calls fit the room inside, and so allocate nothing. */
typedef struct {
    held_resource *each, first[8];
    int count, room;
    size_t memory_used;
    int64_t memory[40];
} held_resources;

static inline void hold_nothing(held_resources *held) {
    held->each = held->first;
    held->room = sizeof held->first / sizeof *held->first;
    held->count = held->memory_used = 0;
}

bool grow_held(held_resources *held);

/* These return the resource. Without memory they refuse the call and return NULL. */
static inline void *hold(held_resources *held, void (*release)(void *), void *resource) {
    if (!resource || (held->count == held->room && !grow_held(held))) {
        if (resource) {
            release(resource);
        }
        refuse_for_memory();
        return NULL;
    }
    held->each[held->count++] = (held_resource){release, resource};
    return resource;
}
void *hold_memory(held_resources *held, size_t bytes);
const hccl_datatype *hold_datatype(held_resources *held, hccl_handle handle);
void hold_datatype_again(held_resources *held, const hccl_datatype *derived);
/* The handles of those that it holds stay valid even if the program frees them. */
bool keep_datatypes_in_mpi(held_resources *held);

/* Only releasing may follow it, since a call may point into the memory of `from`. */
void move_held(held_resources *to, held_resources *from);
void release_held(held_resources *held);
