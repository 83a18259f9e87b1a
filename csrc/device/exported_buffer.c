#include "device/exported_buffer.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/common.h"

typedef struct opened_buffer {
    device_memory_handle handle;
    uintptr_t address;
    struct opened_buffer *next;
} opened_buffer;

static exported_buffer own;
static bool has_kernels, is_exported, is_spoilt;
static opened_buffer *opened;
static buffer_claim *claims, *holder;

/* ---- Taking turns ---- */

void enter_claim(buffer_claim *claim) {
    buffer_claim **link = &claims;
    while (*link && (*link)->priority < claim->priority) {
        link = &(*link)->next;
    }
    claim->next = *link;
    *link = claim;
}

bool try_claim(buffer_claim *claim) {
    if (!holder && claim == claims) {
        holder = claim;
    }
    return holder == claim;
}

void yield_claim(buffer_claim *claim) {
    if (holder == claim) {
        holder = NULL;
    }
}

void withdraw_claim(buffer_claim *claim, bool may_be_read) {
    if (may_be_read && holder == claim) {
        is_spoilt = true;
    }
    yield_claim(claim);
    for (buffer_claim **link = &claims; *link; link = &(*link)->next) {
        if (*link == claim) {
            *link = claim->next;
            return;
        }
    }
}

/* ---- Memory ---- */

/* The driver exports whole pages of 2 MiB, and smaller allocations share those. */
static bool allocate(int64_t wanted_bytes) {
    int64_t pages = larger(1, smaller(wanted_bytes, LARGEST_EXPORT) / SMALLEST_EXPORT);
    own.bytes = pages * SMALLEST_EXPORT;
    return device_driver->allocate(own.device, own.bytes, &own.address);
}

/* After a failure, the next try goes on from the step that failed. */
const exported_buffer *own_exported_buffer(hccl_device *device, int64_t wanted_bytes) {
    if (is_spoilt) {
        fail_on_device("an earlier call failed while other ranks could read the buffer");
        return NULL;
    }
    device = own.device = own.device ?: device;
    bool is_ready =
        find_copying_stream(device, &own.stream) &&
        (own.event || (own.event = lease_event(device))) &&
        (has_kernels || (has_kernels = device_driver->load_kernels(device, own.kernels))) &&
        (own.address || allocate(wanted_bytes)) &&
        (is_exported || (is_exported = device_driver->export(device, own.address, &own.handle)));
    return is_ready ? &own : NULL;
}

bool open_peers_buffer(const device_memory_handle *handle, uintptr_t *address) {
    for (const opened_buffer *each = opened; each; each = each->next) {
        if (!memcmp(&each->handle, handle, sizeof *handle)) {
            *address = each->address;
            return true;
        }
    }
    opened_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) {
        return fail_on_device("the host is out of memory");
    }
    if (!device_driver->open(own.device, handle, address)) {
        free(buffer);
        return false;
    }
    *buffer = (opened_buffer){*handle, *address, opened};
    opened = buffer;
    return true;
}
