/* What we use of CUDA's driver API, so that building needs no toolkit. The names are those of the
   symbols in libcuda.so.1, with their versions. */
#pragma once

#include <stddef.h>

typedef unsigned CUresult, CUmemorytype, CUpointer_attribute, CUstreamCaptureMode;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUarray_st *CUarray;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_DEINITIALIZED = 4,
    CUDA_ERROR_STUB_LIBRARY = 34,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_NOT_PERMITTED = 800,
    CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,
    CU_MEMORYTYPE_HOST = 1,
    CU_MEMORYTYPE_UNIFIED = 4,
    CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    CU_EVENT_DISABLE_TIMING = 2,
    CU_MEMHOSTREGISTER_PORTABLE = 1,
    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
};

typedef struct {
    size_t srcXInBytes, srcY;
    CUmemorytype srcMemoryType;
    const void *srcHost;
    CUdeviceptr srcDevice;
    CUarray srcArray;
    size_t srcPitch;
    size_t dstXInBytes, dstY;
    CUmemorytype dstMemoryType;
    void *dstHost;
    CUdeviceptr dstDevice;
    CUarray dstArray;
    size_t dstPitch;
    size_t WidthInBytes, Height;
} CUDA_MEMCPY2D;

typedef struct {
    char reserved[64];
} CUipcMemHandle;

/* Each returns a CUresult: its name, and then its parameters. */
#define REQUIRED_CUDA_FUNCTIONS(X)                                                            \
    X(cuGetErrorName, CUresult, const char **)                                                \
    X(cuDeviceGet, CUdevice *, int)                                                           \
    X(cuDeviceGetName, char *, int, CUdevice)                                                 \
    X(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                        \
    X(cuCtxPushCurrent_v2, CUcontext)                                                         \
    X(cuCtxPopCurrent_v2, CUcontext *)                                                        \
    X(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)                               \
    X(cuCtxSynchronize, void)                                                                 \
    X(cuPointerGetAttributes, unsigned, CUpointer_attribute *, void **, CUdeviceptr)          \
    X(cuMemHostRegister_v2, void *, size_t, unsigned)                                         \
    X(cuMemHostUnregister, void *)                                                            \
    X(cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)                              \
    X(cuMemcpy2DAsync_v2, const CUDA_MEMCPY2D *, CUstream)                                    \
    X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                   \
    X(cuIpcGetMemHandle, CUipcMemHandle *, CUdeviceptr)                                       \
    X(cuIpcOpenMemHandle_v2, CUdeviceptr *, CUipcMemHandle, unsigned)                         \
    X(cuModuleLoadData, CUmodule *, const void *)                                             \
    X(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                              \
    X(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      unsigned, CUstream, void **, void **)                                                   \
    X(cuStreamCreate, CUstream *, unsigned)                                                   \
    X(cuStreamSynchronize, CUstream)                                                          \
    X(cuEventCreate, CUevent *, unsigned)                                                     \
    X(cuEventRecord, CUevent, CUstream)                                                       \
    X(cuEventQuery, CUevent)

/* Drivers before CUDA 12.5 lack it. */
#define OPTIONAL_CUDA_FUNCTIONS(X) X(cuCtxRecordEvent, CUcontext, CUevent)
