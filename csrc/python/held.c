#include "held.h"

#include <stdlib.h>
#include <string.h>

static bool grow(held_resources *held) {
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

void *hold(held_resources *held, void (*release)(void *), void *resource) {
    if (!resource) {
        return NULL;
    }
    if (held->count == held->room && !grow(held)) {
        release(resource);
        return NULL;
    }
    held->each[held->count++] = (held_resource){release, resource};
    return resource;
}

static void release_object(void *object) { Py_DECREF((PyObject *)object); }
static void release_view(void *view) { PyBuffer_Release(view); }

PyObject *hold_object(held_resources *held, PyObject *object) {
    return hold(held, release_object, object);
}

const Py_buffer *hold_view(held_resources *held, PyObject *object, int flags) {
    Py_buffer *view = held->view_count < 2 ? &held->views[held->view_count++]
                                           : hold(held, free, malloc(sizeof *view));
    return view && !PyObject_GetBuffer(object, view, flags) ? hold(held, release_view, view) : NULL;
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
