/* The table of a device's functions, for CUDA. */
#include <string.h>

#include "device/cuda_driver.h"
#include "device/fold_ptx.h"
#include "kernels/common.h"

enum { MOST_DEVICES = 64 };

/* It stands for memory that the driver has failed to place, and all calls on it fail. So the
   error reaches the other ranks as any other does, and the processor never reads that memory. */
static hccl_device unusable = {.number = -1};
static _Atomic CUresult why_unusable;

static hccl_device *give_up(CUresult result) {
    why_unusable = result;
    return &unusable;
}

static bool is_usable(const hccl_device *device) {
    return device != &unusable || cuda_succeeded("the search for a buffer's device", why_unusable);
}

#define ON(device, succeeds) (is_usable(device) && IN_CONTEXT(device, succeeds))

/* Its primary context is retained for good. The program has made it, as it has memory there. */
static hccl_device *device_numbered(int number) {
    static hccl_device *_Atomic primary[MOST_DEVICES];
    if (number < 0 || number >= MOST_DEVICES) {
        return give_up(CUDA_ERROR_INVALID_VALUE);
    }
    if (!primary[number]) {
        CUdevice handle;
        CUcontext context;
        CUresult result =
            cuda.cuDeviceGet(&handle, number) ?: cuda.cuDevicePrimaryCtxRetain(&context, handle);
        if (result) {
            return give_up(result);
        }
        primary[number] = device_with_context(context, number);
    }
    return primary[number] ?: give_up(CUDA_ERROR_OUT_OF_MEMORY);
}

/* The driver permits no call in a stream's callback, from which a program may call MPI. */
static bool means_not_in_use(CUresult result) {
    return result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED ||
           result == CUDA_ERROR_STUB_LIBRARY || result == CUDA_ERROR_NO_DEVICE ||
           result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH || result == CUDA_ERROR_INVALID_CONTEXT ||
           result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_INVALID_DEVICE ||
           result == CUDA_ERROR_NOT_PERMITTED;
}

/* Memory from a pool, or that was mapped by hand, has no context. */
static hccl_device *locate(const void *address, memory_kind *kind) {
    CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_CONTEXT,
                                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                    CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0, is_managed = 0;
    CUcontext context = NULL;
    int number = 0;
    void *answers[] = {&type, &context, &number, &is_managed};
    CUresult result = cuda.cuPointerGetAttributes(4, wanted, answers, (uintptr_t)address);
    *kind = result                       ? UNPLACED_MEMORY
            : is_managed                 ? MANAGED_MEMORY
            : type == CU_MEMORYTYPE_HOST ? PINNED_MEMORY
                                         : DEVICE_MEMORY;
    if (result || !type) {
        return !result || means_not_in_use(result) ? NULL : give_up(result);
    }
    return !context ? device_numbered(number)
                    : device_with_context(context, number) ?: give_up(CUDA_ERROR_OUT_OF_MEMORY);
}

static bool find_allocation(const void *address, uintptr_t *start, size_t *bytes) {
    CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                    CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    *start = *bytes = 0;
    return CUDA(cuPointerGetAttributes, 2, wanted, (void *[]){start, bytes}, (uintptr_t)address);
}

static bool get_name(hccl_device *device, char *name, int room) {
    CUdevice handle;
    return CUDA(cuDeviceGet, &handle, device->number) && CUDA(cuDeviceGetName, name, room, handle);
}

static bool make_stream(hccl_device *device, device_stream *stream) {
    CUstream made = NULL;
    bool succeeded = ON(device, CUDA(cuStreamCreate, &made, CU_STREAM_NON_BLOCKING));
    *stream = (device_stream)made;
    return succeeded;
}

static bool pin(hccl_device *device, void *memory, size_t bytes) {
    return ON(device, CUDA(cuMemHostRegister_v2, memory, bytes, CU_MEMHOSTREGISTER_PORTABLE));
}

static bool unpin(hccl_device *device, void *memory) {
    return ON(device, CUDA(cuMemHostUnregister, memory));
}

static bool copy(hccl_device *device, const device_rows *rows, device_stream stream) {
    if (rows->count == 1) {
        return ON(device, CUDA(cuMemcpyAsync, rows->to, rows->from, rows->bytes, (CUstream)stream));
    }
    CUDA_MEMCPY2D grid = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .srcDevice = rows->from,
                          .srcPitch = rows->from_pitch,
                          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .dstDevice = rows->to,
                          .dstPitch = rows->to_pitch,
                          .WidthInBytes = rows->bytes,
                          .Height = rows->count};
    return ON(device, CUDA(cuMemcpy2DAsync_v2, &grid, (CUstream)stream));
}

static bool make_event(hccl_device *device, device_event *event) {
    CUevent made = NULL;
    bool succeeded = ON(device, CUDA(cuEventCreate, &made, CU_EVENT_DISABLE_TIMING));
    event->handle = made;
    return succeeded;
}

static bool record(hccl_device *device, device_event *event, device_stream stream) {
    if (stream != UNKNOWN_STREAM) {
        return ON(device, CUDA(cuEventRecord, event->handle, (CUstream)stream));
    }
    if (cuda.cuCtxRecordEvent) {
        return ON(device, CUDA(cuCtxRecordEvent, device->context, event->handle));
    }
    return ON(device, CUDA(cuCtxSynchronize) &&
                          CUDA(cuEventRecord, event->handle, (CUstream)DEFAULT_STREAM));
}

static bool query_in_context(device_event *event, bool *has_happened) {
    CUresult result = cuda.cuEventQuery(event->handle);
    *has_happened = !result;
    return result == CUDA_ERROR_NOT_READY || cuda_succeeded("cuEventQuery", result);
}

static bool query(hccl_device *device, device_event *event, bool *has_happened) {
    *has_happened = false;
    return ON(device, query_in_context(event, has_happened));
}

static bool await_stream(hccl_device *device, device_stream stream) {
    return ON(device, CUDA(cuStreamSynchronize, (CUstream)stream));
}

/* ---- Memory that processes share, and kernels ---- */

_Static_assert(sizeof(CUipcMemHandle) == sizeof(device_memory_handle), "one holds the other");

static bool allocate(hccl_device *device, size_t bytes, uintptr_t *address) {
    CUdeviceptr made = 0;
    bool succeeded = ON(device, CUDA(cuMemAlloc_v2, &made, bytes));
    *address = succeeded ? made : 0;
    return succeeded;
}

static bool export(hccl_device *device, uintptr_t address, device_memory_handle *handle) {
    CUipcMemHandle made = {0};
    bool succeeded = ON(device, CUDA(cuIpcGetMemHandle, &made, address));
    memcpy(handle, &made, sizeof made);
    return succeeded;
}

static bool open_handle(hccl_device *device, const device_memory_handle *handle,
                        uintptr_t *address) {
    CUipcMemHandle given;
    memcpy(&given, handle, sizeof given);
    CUdeviceptr opened = 0;
    bool succeeded =
        ON(device, CUDA(cuIpcOpenMemHandle_v2, &opened, given, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    *address = opened;
    return succeeded;
}

/* All are looked up now, because the driver may wait for the whole device as it loads one. */
static bool load_kernels(hccl_device *device, device_kernel by_dtype[HCCL_DTYPE_COUNT]) {
#define NAME_BY_DTYPE(dtype, name) [dtype] = #name,
    static const char *const NAMES[HCCL_DTYPE_COUNT] = {FOLD_KERNELS(NAME_BY_DTYPE)};
    CUmodule module = NULL;
    bool succeeded = ON(device, CUDA(cuModuleLoadData, &module, FOLD_PTX));
    for (int dtype = 0; succeeded && dtype < HCCL_DTYPE_COUNT; dtype++) {
        CUfunction kernel = NULL;
        succeeded =
            !NAMES[dtype] || ON(device, CUDA(cuModuleGetFunction, &kernel, module, NAMES[dtype]));
        by_dtype[dtype] = kernel;
    }
    return succeeded;
}

static bool fold(hccl_device *device, device_kernel kernel, fold_task *task, device_stream stream) {
    enum { THREADS = 256, MOST_BLOCKS = 1024 };
    unsigned blocks = smaller(MOST_BLOCKS, (task->vector_count + THREADS - 1) / THREADS);
    void *parameters[] = {task};
    return ON(device, CUDA(cuLaunchKernel, kernel, blocks, 1, 1, THREADS, 1, 1, 0, (CUstream)stream,
                           parameters, NULL));
}

const device_functions CUDA_DEVICE_FUNCTIONS = {
    locate,   find_allocation, device_numbered, get_name, make_stream, pin,
    unpin,    copy,            make_event,      record,   query,       await_stream,
    allocate, open_handle,     load_kernels,    export,   fold,
};
