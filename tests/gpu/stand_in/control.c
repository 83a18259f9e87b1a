/* What tests can ask of the stand-in: counts, and failures. */
#include "stand_in.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct {
    char name[48];
    int64_t count;
    CUresult error;
    int64_t calls_before_failure, failures_left;
} record;

static record records[256];

/* A function's name counts without its version, as in "cuMemAlloc" for cuMemAlloc_v2. */
static record *record_of(const char *name) {
    const char *version = strstr(name, "_v2");
    size_t length = version ? (size_t)(version - name) : strlen(name);
    record *found = records;
    while (found->name[0] && (strncmp(found->name, name, length) || found->name[length])) {
        found++;
    }
    if (!found->name[0]) {
        snprintf(found->name, sizeof found->name, "%.*s", (int)length, name);
    }
    return found;
}

int64_t *counter(const char *name) { return &record_of(name)->count; }

long setting(const char *variable, long otherwise) {
    const char *text = getenv(variable);
    return text ? atol(text) : otherwise;
}

CUresult requested_failure(const char *function) {
    record *called = record_of(function);
    called->count++;
    if (!called->failures_left || called->calls_before_failure-- > 0) {
        return CUDA_SUCCESS;
    }
    called->failures_left--;
    return called->error;
}

/* After `after` more calls, `function` returns `error` `times` times, or for ever if that is -1. */
void stand_in_fail(const char *function, int error, int after, int times) {
    pthread_mutex_lock(&driver_lock);
    record *failing = record_of(function);
    failing->error = error;
    failing->calls_before_failure = after;
    failing->failures_left = times;
    pthread_mutex_unlock(&driver_lock);
}

/* The calls of a function, or "contexts", "device_bytes", "peak_device_bytes" or "pinned_bytes". */
int64_t stand_in_count(const char *name) {
    pthread_mutex_lock(&driver_lock);
    int64_t count = *counter(name);
    pthread_mutex_unlock(&driver_lock);
    return count;
}

/* STAND_IN_FAIL=FUNCTION:ERROR[:AFTER] serves programs that cannot call stand_in_fail. */
__attribute__((constructor)) static void read_requested_failure(void) {
    const char *request = getenv("STAND_IN_FAIL");
    char function[48];
    int error, after = 0;
    if (request && sscanf(request, "%47[^:]:%d:%d", function, &error, &after) >= 2) {
        stand_in_fail(function, error, after, -1);
    }
}

static CUresult not_supported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

/* NVIDIA's own Python bindings find all functions by this, and insist that all are there. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    (void)version, (void)flags;
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    char second_version[128];
    snprintf(second_version, sizeof second_version, "%s_v2", name);
    *function = dlsym(library, second_version) ?: dlsym(library, name) ?: (void *)not_supported;
    if (status) {
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    }
    return CUDA_SUCCESS;
}

#define ERRORS(X)                                                                               \
    X(CUDA_SUCCESS, "no error")                                                                 \
    X(CUDA_ERROR_INVALID_VALUE, "invalid argument")                                             \
    X(CUDA_ERROR_OUT_OF_MEMORY, "out of memory")                                                \
    X(CUDA_ERROR_NOT_INITIALIZED, "initialization error")                                       \
    X(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected")                               \
    X(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal")                                      \
    X(CUDA_ERROR_INVALID_CONTEXT, "invalid device context")                                     \
    X(CUDA_ERROR_INVALID_PTX, "a PTX JIT compilation failed")                                   \
    X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX was compiled with an unsupported toolchain") \
    X(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle")                                     \
    X(CUDA_ERROR_NOT_FOUND, "named symbol not found")                                           \
    X(CUDA_ERROR_NOT_READY, "device not ready")                                                 \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered")                   \
    X(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address")                                      \
    X(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure")                                   \
    X(CUDA_ERROR_NOT_SUPPORTED, "operation not supported")                                      \
    X(CUDA_ERROR_UNKNOWN, "unknown error")

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME_IF_EQUAL(code, text) error == code ? #code:
    *name = ERRORS(NAME_IF_EQUAL) NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **description) {
#define TEXT_IF_EQUAL(code, text) error == code ? text:
    *description = ERRORS(TEXT_IF_EQUAL) NULL;
    return *description ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
