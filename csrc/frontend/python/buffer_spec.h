/* Cuts a buffer into the blocks of a call's input or output, or declines. Needs the GIL. */
#pragma once

#include "frontend/python/buffers.h"

typedef struct {
    buffer_role role;
    int block_count; /* Unless it is one block. */
    bool written;
    PyObject *shared_counts; /* Reduce_scatter has its counts as an argument. */
    const int *neighbours;   /* Of a neighbourhood collective, by block. Negative for none. */
} spec_form;

typedef struct {
    user_buffer given;
    call_buffer laid;
} buffer_spec;

bool read_buffer_spec(const spec_form *form, PyObject *specification, buffer_spec *spec,
                      held_resources *held);

static inline bool specs_meet(const buffer_spec *one, const buffer_spec *other) {
    return buffers_meet(&one->laid, addresses_of(&one->given.memory, one->laid.reach), &other->laid,
                        addresses_of(&other->given.memory, other->laid.reach));
}
