#include "device/pinned.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { SMALLEST_BYTES = 4 << 10, MOST_SPARE_BYTES = 256 << 20 };

static struct {
    pthread_mutex_t mutex;
    pinned_memory *spares; /* The one that was returned last comes first. */
    size_t spare_bytes;
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* Four sizes for each power of two, so that calls of similar sizes share their memory. */
static size_t rounded_up(size_t bytes) {
    size_t step = SMALLEST_BYTES;
    while (8 * step < bytes) {
        step *= 2;
    }
    return bytes ? (bytes + step - 1) / step * step : step;
}

/* Needs the mutex. */
static pinned_memory *take_spare(pinned_memory **link) {
    pinned_memory *spare = *link;
    if (spare) {
        *link = spare->next;
        pool.spare_bytes -= spare->bytes;
    }
    return spare;
}

/* The pages are ordinary ones of our own, which local peers can read through the kernel. */
static pinned_memory *pin_new_pages(hccl_device *device, size_t bytes) {
    pinned_memory *made = malloc(sizeof *made);
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!made || start == MAP_FAILED) {
        fail_on_device("the host has no room for a copy of %zu bytes", bytes);
    } else if (!device || device_driver->pin(device, start, bytes)) {
        madvise(start, bytes, MADV_DONTFORK); /* Else a write after a fork could move a page. */
        *made = (pinned_memory){start, bytes, device, NULL};
        return made;
    }
    if (start != MAP_FAILED) {
        munmap(start, bytes);
    }
    free(made);
    return NULL;
}

static void discard(pinned_memory *memory) {
    if (!memory->device || device_driver->unpin(memory->device, memory->start)) {
        munmap(memory->start, memory->bytes);
    }
    free(memory);
}

pinned_memory *lease_pinned(hccl_device *device, size_t bytes) {
    bytes = rounded_up(bytes);
    pthread_mutex_lock(&pool.mutex);
    pinned_memory **link = &pool.spares;
    while (*link && (*link)->bytes != bytes) {
        link = &(*link)->next;
    }
    pinned_memory *spare = take_spare(link);
    pthread_mutex_unlock(&pool.mutex);
    return spare ?: pin_new_pages(device, bytes);
}

pinned_memory *lease_pinned_or_plain(hccl_device *device, size_t bytes) {
    return lease_pinned(device, bytes) ?: pin_new_pages(NULL, rounded_up(bytes));
}

static pinned_memory *take_surplus(void) {
    pinned_memory **oldest = &pool.spares, *surplus = NULL;
    pthread_mutex_lock(&pool.mutex);
    if (pool.spare_bytes > MOST_SPARE_BYTES) {
        while ((*oldest)->next) {
            oldest = &(*oldest)->next;
        }
        surplus = take_spare(oldest);
    }
    pthread_mutex_unlock(&pool.mutex);
    return surplus;
}

void return_pinned(pinned_memory *memory) {
    if (!memory) {
        return;
    }
    if (memory->bytes > MOST_SPARE_BYTES || !memory->device) {
        discard(memory);
        return;
    }
    pthread_mutex_lock(&pool.mutex);
    memory->next = pool.spares;
    pool.spares = memory;
    pool.spare_bytes += memory->bytes;
    pthread_mutex_unlock(&pool.mutex);
    for (pinned_memory *surplus; (surplus = take_surplus());) {
        discard(surplus);
    }
}
