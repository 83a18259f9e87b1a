/* Initialisation, devices and their primary contexts. */
#include "stand_in.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEEPEST_STACK = 16 };

static struct CUctx_st contexts[MOST_DEVICES];
static int device_count;
static pid_t initialised_process; /* The child of a fork cannot use its parent's driver. */
static __thread CUcontext stack[DEEPEST_STACK];
static __thread int depth;

CUcontext current_context(void) { return depth ? stack[depth - 1] : NULL; }

CUresult admit(const char *function, precondition needs) {
    TRY(requested_failure(function));
    REQUIRE(needs == NEEDS_NOTHING || initialised_process == getpid(), CUDA_ERROR_NOT_INITIALIZED);
    if (needs != NEEDS_CONTEXT) {
        return CUDA_SUCCESS;
    }
    REQUIRE(current_context(), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE(current_context()->retains, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    TRY(admit_beside_capture(function));
    return current_context()->fault;
}

static void find_visible_devices(void) {
    long boards = setting("STAND_IN_DEVICES", 2);
    const char *list = getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7";
    while (device_count < MOST_DEVICES) {
        char *end;
        long board = strtol(list, &end, 10);
        if (end == list || board < 0 || board >= boards) {
            return;
        }
        contexts[device_count] = (struct CUctx_st){.ordinal = device_count, .board = board};
        device_count++;
        list = end + (*end == ',');
    }
}

CUresult cuInit(unsigned flags) {
    ENTER(NEEDS_NOTHING);
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    if (!initialised_process) {
        find_visible_devices();
        REQUIRE(device_count, CUDA_ERROR_NO_DEVICE);
        initialised_process = getpid();
    }
    return initialised_process == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int *version) {
    ENTER(NEEDS_NOTHING);
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

#define ENTER_WITH_DEVICE(device) \
    ENTER(NEEDS_INIT);            \
    REQUIRE(device >= 0 && device < device_count, CUDA_ERROR_INVALID_DEVICE)

CUresult cuDeviceGetCount(int *count) {
    ENTER(NEEDS_INIT);
    *count = device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER_WITH_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    ENTER_WITH_DEVICE(device);
    snprintf(name, room, "Stand-in GPU");
    return CUDA_SUCCESS;
}

/* Numba reads these as it finds the devices. */
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    ENTER_WITH_DEVICE(device);
    *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 8
             : which == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID             ? contexts[device].board
                                                                   : 0;
    *value |= which == CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY ||
              which == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING ||
              which == CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY;
    return CUDA_SUCCESS;
}

/* Programs bind to either version, so both exist whichever one the header prefers. */
#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    ENTER_WITH_DEVICE(device);
    memset(uuid->bytes, 0x50 + contexts[device].board, sizeof uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER_WITH_DEVICE(device);
    *context = &contexts[device];
    *counter("contexts") += contexts[device].retains++ == 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER_WITH_DEVICE(device);
    REQUIRE(contexts[device].retains, CUDA_ERROR_INVALID_CONTEXT);
    contexts[device].retains--;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    ENTER_WITH_DEVICE(device);
    *flags = 0;
    *is_active = contexts[device].retains > 0;
    return CUDA_SUCCESS;
}

static bool is_context(CUcontext context) {
    return context >= contexts && context < contexts + device_count;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER(NEEDS_INIT);
    *context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER(NEEDS_INIT);
    REQUIRE(!context || is_context(context), CUDA_ERROR_INVALID_CONTEXT);
    depth -= depth > 0;
    if (context) {
        stack[depth++] = context;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER(NEEDS_INIT);
    REQUIRE(is_context(context) && depth < DEEPEST_STACK, CUDA_ERROR_INVALID_CONTEXT);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER(NEEDS_INIT);
    REQUIRE(depth, CUDA_ERROR_INVALID_CONTEXT);
    depth--;
    if (context) {
        *context = stack[depth];
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER(NEEDS_CONTEXT);
    *device = current_context()->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER(NEEDS_CONTEXT);
    drain_context(current_context());
    return current_context()->fault;
}
