/* Host memory that a device can copy to and from while the processor does other things. Pinning is
   slow, so what is returned is kept for later calls, up to a limit. */
#pragma once

#include "device/device.h"

typedef struct pinned_memory {
    char *start;
    size_t bytes;
    hccl_device *device;        /* Which has pinned it, or NULL. */
    struct pinned_memory *next; /* The holder's to use. */
} pinned_memory;

/* NULL after a failure. */
pinned_memory *lease_pinned(hccl_device *device, size_t bytes);
/* If no memory can be pinned, it gives plain pages, with which copies are slower and block. */
pinned_memory *lease_pinned_or_plain(hccl_device *device, size_t bytes);
/* No copy may be under way. Accepts NULL. */
void return_pinned(pinned_memory *memory);
