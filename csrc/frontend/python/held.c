#include "frontend/python/held.h"

#include <stdlib.h>
#include <string.h>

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

void release_object(void *object) { Py_DECREF((PyObject *)object); }
static void release_view(void *view) { PyBuffer_Release(view); }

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
