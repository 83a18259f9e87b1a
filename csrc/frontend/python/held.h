/* What must live as long as a call. Needs the GIL. */
#pragma once

#include <Python.h>
#include <stdbool.h>

typedef struct {
    void (*release)(void *);
    void *resource;
} held_resource;

/* Most calls fit the room inside. It must not be moved. */
typedef struct {
    held_resource *each, first[8];
    int count, room, view_count;
    Py_buffer views[2];
} held_resources;

static inline void hold_nothing(held_resources *held) {
    held->each = held->first;
    held->room = sizeof held->first / sizeof *held->first;
    held->count = held->view_count = 0;
}

bool grow_held(held_resources *held);
void release_object(void *object);

/* Returns the resource. Without memory it releases it and returns NULL, as it does for NULL. */
static inline void *hold(held_resources *held, void (*release)(void *), void *resource) {
    if (!resource) {
        return NULL;
    }
    if (held->count == held->room && !grow_held(held)) {
        release(resource);
        return NULL;
    }
    held->each[held->count++] = (held_resource){release, resource};
    return resource;
}

/* Takes over the reference. */
static inline PyObject *hold_object(held_resources *held, PyObject *object) {
    return hold(held, release_object, object);
}

/* Returns NULL, perhaps with an exception set, if the object has no such view. */
const Py_buffer *hold_view(held_resources *held, PyObject *object, int flags);
void release_held(held_resources *held);
