#include "device/queued_work.h"

#include <stdlib.h>
#include <string.h>

struct queued_work {
    hccl_device *device;
    device_stream stream;
    const void *array;
    device_event *event;
    bool is_done;
    char failure[HCCL_DEVICE_FAILURE_BYTES];
    queued_work *next;
};

bool add_stream(queued_work **work, hccl_device *device, device_stream stream, const void *array) {
    while (*work &&
           ((*work)->device != device || (*work)->stream != stream || (*work)->array != array)) {
        work = &(*work)->next;
    }
    if (!*work && (*work = malloc(sizeof **work))) {
        **work = (queued_work){.device = device, .stream = stream, .array = array};
    }
    return *work;
}

void forget_streams(queued_work *work) {
    for (; work; work = work->next) {
        work->stream = UNKNOWN_STREAM;
    }
}

void recall_streams(queued_work *work, device_stream (*stream_of)(const void *array)) {
    for (; work; work = work->next) {
        if (work->array && work->stream == UNKNOWN_STREAM) {
            work->stream = stream_of(work->array);
        }
    }
}

/* One event serves all arrays of a stream. */
static bool repeats_earlier(const queued_work *first, const queued_work *it) {
    while (first->device != it->device || first->stream != it->stream) {
        first = first->next;
    }
    return first != it;
}

void mark_queued_work(queued_work *work) {
    for (queued_work *it = work; it; it = it->next) {
        *it->failure = 0;
        if ((it->is_done = repeats_earlier(work, it))) {
            continue;
        }
        it->event = it->event ?: lease_event(it->device);
        bool is_marked = it->event && device_driver->record(it->device, it->event, it->stream);
        strcpy(it->failure, is_marked ? "" : device_failure);
    }
    forget_streams(work);
}

bool test_queued_work(queued_work *work, bool *is_done) {
    for (*is_done = true; work && *is_done; work = work->next) {
        if (*work->failure) {
            return fail_on_device("%s", work->failure);
        }
        if (!work->is_done && !device_driver->query(work->device, work->event, &work->is_done)) {
            return false;
        }
        *is_done = work->is_done;
    }
    return true;
}

void free_queued_work(void *first) {
    for (queued_work *work = first, *next; work; work = next) {
        next = work->next;
        return_event(work->device, work->event);
        free(work);
    }
}
