/* Copies. Each returns as early as the manual's "API synchronization behavior" lets it. */
#include "stand_in.h"

#include <stdlib.h>
#include <string.h>

enum { LARGEST_PITCH = INT32_MAX };

typedef struct {
    uintptr_t address;
    size_t pitch;
    CUmemorytype claimed; /* What the caller says that it is. */
    bool is_pageable, is_on_device;
} side;

typedef struct {
    side to, from;
    size_t width, height;
    char snapshot[]; /* Of a pageable source, which the caller may overwrite at once. */
} copy;

static char *contents_of(const side *end, const copy *job) {
    size_t span = (job->height - 1) * end->pitch + job->width;
    return end->is_pageable ? (char *)end->address : contents_at(end->address, span);
}

static CUresult run_copy(void *arguments) {
    const copy *job = arguments;
    char *to = contents_of(&job->to, job), *from = contents_of(&job->from, job);
    REQUIRE(to && from, CUDA_ERROR_ILLEGAL_ADDRESS);
    for (size_t row = 0; row < job->height; row++) {
        memmove(to + row * job->to.pitch, from + row * job->from.pitch, job->width);
    }
    return CUDA_SUCCESS;
}

static CUresult classify(side *end, const copy *job) {
    allocation *block = allocation_at(end->address);
    end->is_pageable = !block;
    end->is_on_device = block && block->kind < PINNED;
    bool is_hidden = block && block->kind < MANAGED;
    REQUIRE(end->claimed != CU_MEMORYTYPE_DEVICE || block, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(end->claimed != CU_MEMORYTYPE_HOST || !is_hidden, CUDA_ERROR_INVALID_VALUE);
    return contents_of(end, job) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult start_copy(copy job, CUstream stream, bool is_async) {
    TRY(resolve_stream(&stream));
    if (!job.width || !job.height) {
        return CUDA_SUCCESS;
    }
    TRY(classify(&job.to, &job));
    TRY(classify(&job.from, &job));
    bool is_staged = job.from.is_pageable && job.to.is_on_device;
    bool is_between_hosts = !job.from.is_on_device && !job.to.is_on_device;
    bool is_between_devices = job.from.is_on_device && job.to.is_on_device;
    copy *queued = malloc(sizeof job + (is_staged ? job.width * job.height : 0));
    *queued = job;
    if (is_staged) {
        job.to = queued->from =
            (side){.address = (uintptr_t)queued->snapshot, .pitch = job.width, .is_pageable = true};
        run_copy(&job);
    }
    enqueue(stream, run_copy, queued);
    bool must_wait =
        !is_staged && (job.to.is_pageable || is_between_hosts || !(is_async || is_between_devices));
    return must_wait ? drain_stream(stream) : CUDA_SUCCESS;
}

#define LINEAR(to_type, from_type)                                                     \
    (copy){.to = {.address = (uintptr_t)to, .claimed = CU_MEMORYTYPE_##to_type},       \
           .from = {.address = (uintptr_t)from, .claimed = CU_MEMORYTYPE_##from_type}, \
           .width = bytes,                                                             \
           .height = 1}

#define DEFINE_COPIES(name, async_name, to_pointer, to_type, from_pointer, from_type)      \
    CUresult name(to_pointer to, from_pointer from, size_t bytes) {                        \
        ENTER(NEEDS_CONTEXT);                                                              \
        return start_copy(LINEAR(to_type, from_type), NULL, false);                        \
    }                                                                                      \
    CUresult async_name(to_pointer to, from_pointer from, size_t bytes, CUstream stream) { \
        ENTER(NEEDS_CONTEXT);                                                              \
        return start_copy(LINEAR(to_type, from_type), stream, true);                       \
    }

DEFINE_COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, UNIFIED, CUdeviceptr, UNIFIED)
DEFINE_COPIES(cuMemcpyHtoD, cuMemcpyHtoDAsync, CUdeviceptr, DEVICE, const void *, HOST)
DEFINE_COPIES(cuMemcpyDtoH, cuMemcpyDtoHAsync, void *, HOST, CUdeviceptr, DEVICE)
DEFINE_COPIES(cuMemcpyDtoD, cuMemcpyDtoDAsync, CUdeviceptr, DEVICE, CUdeviceptr, DEVICE)

static CUresult read_side(side *end, CUmemorytype type, const void *host, CUdeviceptr device,
                          size_t x, size_t y, size_t pitch, size_t width) {
    REQUIRE(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE ||
                type == CU_MEMORYTYPE_UNIFIED,
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(pitch >= x + width && pitch <= LARGEST_PITCH, CUDA_ERROR_INVALID_VALUE);
    uintptr_t start = type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : device;
    *end = (side){.address = start + y * pitch + x, .pitch = pitch, .claimed = type};
    return CUDA_SUCCESS;
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream) {
    ENTER(NEEDS_CONTEXT);
    copy job = {.width = rows->WidthInBytes, .height = rows->Height};
    TRY(read_side(&job.to, rows->dstMemoryType, rows->dstHost, rows->dstDevice, rows->dstXInBytes,
                  rows->dstY, rows->dstPitch, job.width));
    TRY(read_side(&job.from, rows->srcMemoryType, rows->srcHost, rows->srcDevice, rows->srcXInBytes,
                  rows->srcY, rows->srcPitch, job.width));
    return start_copy(job, stream, true);
}
