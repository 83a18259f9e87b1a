#include "device/device.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "device/cuda_driver.h"

const device_functions *_Atomic device_driver;
_Thread_local char device_failure[HCCL_DEVICE_FAILURE_BYTES];
bool host_has_devices;
struct device_counts device_counts;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static hccl_device *_Atomic devices;

bool fail_on_device(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(device_failure, sizeof device_failure, format, values);
    va_end(values);
    return false;
}

/* ---- The driver ---- */

static void look_at_host(void) { host_has_devices = cuda_is_installed(); }

bool hccl_host_has_devices(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, look_at_host);
    return host_has_devices;
}

bool hccl_has_device_driver(void) {
    if (!device_driver && cuda_is_loaded()) {
        device_driver = &CUDA_DEVICE_FUNCTIONS;
    }
    return device_driver;
}

/* The kernel reports what would be a crash for us. */
static bool can_be_read(const void *address) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) {
        return false;
    }
    bool is_read = write(ends[1], address, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return is_read;
}

/* A broken driver must not stop calls on host memory, by which a program may report the fault. */
static hccl_device *locate_address(const void *address, memory_kind *kind) {
    hccl_device *found =
        address && hccl_has_device_driver() ? device_driver->locate(address, kind) : NULL;
    bool is_hosts = found && *kind == UNPLACED_MEMORY && (!devices || can_be_read(address));
    return is_hosts ? NULL : found;
}

hccl_device *find_device_holding(const void *address) {
    memory_kind kind;
    hccl_device *found = locate_address(address, &kind);
    return found && kind != PINNED_MEMORY ? found : NULL;
}

hccl_device *device_reaching(const void *address) {
    memory_kind kind;
    return host_has_devices ? locate_address(address, &kind) : NULL;
}

bool is_only_on_device(const void *address) {
    memory_kind kind;
    return locate_address(address, &kind) && kind == DEVICE_MEMORY;
}

/* ---- Devices ---- */

static hccl_device *find_context(const void *context) {
    hccl_device *found = devices;
    while (found && found->context != context) {
        found = found->next;
    }
    return found;
}

hccl_device *device_with_context(void *context, int number) {
    hccl_device *found = find_context(context);
    if (found) {
        return found;
    }
    pthread_mutex_lock(&mutex);
    if (!(found = find_context(context)) && (found = malloc(sizeof *found))) {
        *found = (hccl_device){number, context, .next = devices};
        devices = found;
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

bool hccl_describe_device(int index, int *number, char *name, int room) {
    hccl_device *device = devices;
    for (; device && index; index--) {
        device = device->next;
    }
    if (device) {
        *number = device->number;
        if (!device_driver->get_name(device, name, room)) {
            *name = 0;
        }
    }
    return device;
}

hccl_device_counts hccl_count_device_calls(void) {
    return (hccl_device_counts){device_counts.run_here, device_counts.staged_for_mpi,
                                device_counts.passed_to_mpi};
}

/* ---- Streams and events ---- */

static bool find_stream(hccl_device *device, _Atomic device_stream *kept, device_stream *stream) {
    if ((*stream = *kept)) {
        return true;
    }
    pthread_mutex_lock(&mutex);
    if (!*kept && device_driver->make_stream(device, stream)) {
        *kept = *stream;
    }
    pthread_mutex_unlock(&mutex);
    return (*stream = *kept);
}

bool find_copying_stream(hccl_device *device, device_stream *stream) {
    return find_stream(device, &device->copying, stream);
}

uintptr_t hccl_ordering_stream(int device_number) {
    hccl_device *device =
        hccl_has_device_driver() ? device_driver->device_numbered(device_number) : NULL;
    device_stream stream;
    return device && find_stream(device, &device->ordering, &stream) ? stream : 0;
}

device_event *lease_event(hccl_device *device) {
    pthread_mutex_lock(&mutex);
    device_event *event = device->spare_events;
    if (event) {
        device->spare_events = event->next;
    }
    pthread_mutex_unlock(&mutex);
    if (event) {
        return event;
    }
    if (!(event = malloc(sizeof *event))) {
        fail_on_device("the host is out of memory");
    } else if (!device_driver->make_event(device, event)) {
        free(event);
        return NULL;
    }
    return event;
}

void return_event(hccl_device *device, device_event *event) {
    if (event) {
        pthread_mutex_lock(&mutex);
        event->next = device->spare_events;
        device->spare_events = event;
        pthread_mutex_unlock(&mutex);
    }
}
