/* An accelerator lies behind one table of functions. None is used until the program has loaded the
   accelerator's driver itself. Any thread may call all of this, with or without the GIL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HCCL_DEVICE_FAILURE_BYTES 128

/* Whether this host has a driver that the program could load. It is found out once. */
bool hccl_host_has_devices(void);
/* Whether the program has loaded it. */
bool hccl_has_device_driver(void);
/* A stream of ours, before which a producer may order its work. 0 if none can be had. */
uintptr_t hccl_ordering_stream(int device_number);

/* The calls that this process has made with memory on a device. */
typedef struct {
    uint64_t run_here, staged_for_mpi, passed_to_mpi;
} hccl_device_counts;
hccl_device_counts hccl_count_device_calls(void);
/* Of the devices on which it has met memory, from 0. Returns false past the last one. */
bool hccl_describe_device(int index, int *number, char *name, int room);

/* ---- From here on for C only ---- */

#include <stdatomic.h>

#include "device/fold.h"

/* A stream is the driver's handle, or one of these. */
typedef uintptr_t device_stream;
enum { UNKNOWN_STREAM = 0, DEFAULT_STREAM = 1 };

typedef struct device_event {
    void *handle;
    struct device_event *next; /* Among the spares. */
} device_event;

/* A device as one context of the program's has it. It lives as long as the process. */
typedef struct hccl_device {
    int number; /* As this process counts them. */
    void *context;
    _Atomic device_stream copying, ordering; /* Ours, made on first use. */
    device_event *spare_events;
    struct hccl_device *next;
} hccl_device;

/* `count` rows of `bytes` each. A pitch leads from one row's start to the next, and counts only if
   there are several. Either end may be on the host or on a device. */
typedef struct {
    uintptr_t to, from;
    size_t bytes, count, to_pitch, from_pitch;
} device_rows;

typedef void *device_kernel;

/* What another process of the host needs to open a piece of device memory. */
typedef struct {
    char bytes[64];
} device_memory_handle;

enum { LONGEST_PITCH = INT32_MAX };

typedef enum { DEVICE_MEMORY, MANAGED_MEMORY, PINNED_MEMORY, UNPLACED_MEMORY } memory_kind;

/* Those that return false have said why in `device_failure`. All leave the thread's current context
   as it was. */
typedef struct {
    /* NULL for memory that the driver does not know. */
    hccl_device *(*locate)(const void *address, memory_kind *kind);
    /* The one that holds the address. A library's pool may have cut it into many arrays. */
    bool (*find_allocation)(const void *address, uintptr_t *start, size_t *bytes);
    hccl_device *(*device_numbered)(int number);
    bool (*get_name)(hccl_device *device, char *name, int room);
    /* It does not wait for the default stream. */
    bool (*make_stream)(hccl_device *device, device_stream *stream);
    /* For all devices. */
    bool (*pin)(hccl_device *device, void *memory, size_t bytes);
    bool (*unpin)(hccl_device *device, void *memory);
    bool (*copy)(hccl_device *device, const device_rows *rows, device_stream stream);
    bool (*make_event)(hccl_device *device, device_event *event);
    /* With UNKNOWN_STREAM, the event stands for the work of all streams. */
    bool (*record)(hccl_device *device, device_event *event, device_stream stream);
    bool (*query)(hccl_device *device, device_event *event, bool *has_happened);
    bool (*await_stream)(hccl_device *device, device_stream stream);
    /* What these three give lasts as long as the process. */
    bool (*allocate)(hccl_device *device, size_t bytes, uintptr_t *address);
    bool (*open)(hccl_device *device, const device_memory_handle *handle, uintptr_t *address);
    bool (*load_kernels)(hccl_device *device, device_kernel by_dtype[HCCL_DTYPE_COUNT]);
    bool (*export)(hccl_device *device, uintptr_t address, device_memory_handle *handle);
    bool (*fold)(hccl_device *device, device_kernel kernel, fold_task *task, device_stream stream);
} device_functions;

/* NULL until `hccl_has_device_driver` has said yes. */
extern const device_functions *_Atomic device_driver;

extern _Thread_local char device_failure[HCCL_DEVICE_FAILURE_BYTES];
/* Sets that, and returns false. */
bool fail_on_device(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));

extern bool host_has_devices; /* False until `hccl_host_has_devices` has been called. */

/* NULL for memory that the processor should read itself. */
hccl_device *find_device_holding(const void *address);
static inline hccl_device *device_holding(const void *address) {
    return __builtin_expect(host_has_devices, false) ? find_device_holding(address) : NULL;
}

/* Also for pinned memory, for which a stream may have work. */
hccl_device *device_reaching(const void *address);

/* Whether the processor would crash on it, as it does not on managed memory. */
bool is_only_on_device(const void *address);

extern struct device_counts {
    _Atomic uint64_t run_here, staged_for_mpi, passed_to_mpi;
} device_counts;

/* For drivers: the one record of a context. NULL without memory. */
hccl_device *device_with_context(void *context, int number);

/* The stream for our copies. It never waits for the program's work. */
bool find_copying_stream(hccl_device *device, device_stream *stream);

/* NULL after a failure. */
device_event *lease_event(hccl_device *device);
/* Accepts NULL. */
void return_event(hccl_device *device, device_event *event);
