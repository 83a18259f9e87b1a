/* A process has at most one buffer of device memory that the other processes of its host read. It
   is exported once and never freed, because opening is slow and freeing would wait for the peers.
   Calls take turns to use it. */
#pragma once

#include "device/device.h"

enum { SMALLEST_EXPORT = 2 << 20, LARGEST_EXPORT = 64 << 20 };

typedef struct {
    hccl_device *device;
    device_stream stream;
    device_event *event;
    device_kernel kernels[HCCL_DTYPE_COUNT];
    uintptr_t address;
    int64_t bytes;
    device_memory_handle handle;
} exported_buffer;

/* A call that all of its ranks have entered, and that wants the buffer. */
typedef struct buffer_claim {
    uint64_t priority; /* The same on all ranks. The lowest goes first, so some call gets on. */
    struct buffer_claim *next;
} buffer_claim;

/* The engine lock guards these four. */
void enter_claim(buffer_claim *claim);
/* Returns whether the claim now holds the buffer. */
bool try_claim(buffer_claim *claim);
/* Gives the buffer up for now. */
void yield_claim(buffer_claim *claim);
/* `may_be_read` if peers may still be reading the buffer. No call can use it again then. */
void withdraw_claim(buffer_claim *claim, bool may_be_read);

/* These are for the holder. They may take long, and on failure set `device_failure`. */
/* The arguments count only the first time. */
const exported_buffer *own_exported_buffer(hccl_device *device, int64_t wanted_bytes);
bool open_peers_buffer(const device_memory_handle *handle, uintptr_t *address);
