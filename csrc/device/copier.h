/* Copies between views of a device's memory and packed bytes on the host. It touches no byte in a
   gap, and joins runs into as few of the driver's copies as it can. */
#pragma once

#include "device/device.h"
#include "mpi/layout.h"

typedef enum { TO_HOST, TO_DEVICE } copy_direction;

typedef struct {
    hccl_device *device;
    copy_direction direction;
    device_rows pending;
    bool has_failed;
} device_copier;

static inline device_copier begin_copies(hccl_device *device, copy_direction direction) {
    return (device_copier){.device = device, .direction = direction};
}

void add_copy(device_copier *copier, const hccl_view *view, int64_t position, char *packed,
              int64_t bytes);

/* Returns whether all that were added have started. */
bool start_copies(device_copier *copier);
/* The event happens when all that have started on that device have ended. */
bool record_copies(hccl_device *device, device_event *event);
/* Waits for all that have started on that device. */
bool await_copies(hccl_device *device);

/* Both steps and the wait. Without a device it is `hccl_gather` or `hccl_scatter`. */
bool copy_view(hccl_device *device, copy_direction direction, const hccl_view *view,
               int64_t position, char *packed, int64_t bytes);
