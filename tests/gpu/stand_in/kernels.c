/* Modules and launches. A launch runs the C from which the PTX was made, one thread at a time. */
#include "stand_in.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    unsigned x;
} blockIdx, blockDim, threadIdx, gridDim;

#include "device/fold_kernels.h"

enum { MOST_THREADS_IN_A_BLOCK = 1024 };

struct CUmod_st {
    CUcontext context;
    char *ptx;
};

struct CUfunc_st {
    CUcontext context;
    void (*run)(fold_task);
};

typedef struct {
    CUfunction kernel;
    unsigned blocks, threads;
    fold_task task;
} launch;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(strstr(image, ".version") && strstr(image, ".target"), CUDA_ERROR_INVALID_PTX);
    drain_context(current_context());
    *module = malloc(sizeof **module);
    **module = (struct CUmod_st){current_context(), strdup(image)};
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(module && module->context == current_context(), CUDA_ERROR_INVALID_HANDLE);
    char entry[128];
    snprintf(entry, sizeof entry, ".entry %s(\n.param .align 8 .b8 %s_param_0[%zu]\n)", name, name,
             sizeof(fold_task));
#define KERNEL_IF_NAMED(dtype, function) strcmp(name, #function) == 0 ? function:
    void (*run)(fold_task) = FOLD_KERNELS(KERNEL_IF_NAMED) NULL;
    REQUIRE(run && strstr(module->ptx, entry), CUDA_ERROR_NOT_FOUND);
    *kernel = malloc(sizeof **kernel);
    **kernel = (struct CUfunc_st){module->context, run};
    return CUDA_SUCCESS;
}

/* A kernel reaches only what its own context has allocated or opened. */
static CUresult translate(unsigned long long *address, const launch *job) {
    char *contents = contents_at(*address, job->task.vector_count * FOLD_VECTOR_BYTES);
    REQUIRE(contents && allocation_at(*address)->context == job->kernel->context,
            CUDA_ERROR_ILLEGAL_ADDRESS);
    REQUIRE(*address % FOLD_VECTOR_BYTES == 0, CUDA_ERROR_MISALIGNED_ADDRESS);
    *address = (uintptr_t)contents;
    return CUDA_SUCCESS;
}

static CUresult run_launch(void *arguments) {
    launch *job = arguments;
    TRY(translate(&job->task.result, job));
    for (int i = 0; i < job->task.source_count; i++) {
        TRY(translate(&job->task.sources[i], job));
    }
    gridDim.x = job->blocks;
    blockDim.x = job->threads;
    for (blockIdx.x = gridDim.x; blockIdx.x--;) {
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
            job->kernel->run(job->task);
        }
    }
    /* For a test of what happens when a GPU computes wrongly. */
    *(char *)job->task.result ^= setting("STAND_IN_MISCOMPUTES", 0);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    ENTER(NEEDS_CONTEXT);
    TRY(resolve_stream(&stream));
    REQUIRE(kernel && kernel->context == current_context(), CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(blocks && threads && threads <= MOST_THREADS_IN_A_BLOCK, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(grid_y * grid_z * block_y * block_z == 1 && !shared_bytes && !extra,
            CUDA_ERROR_NOT_SUPPORTED);
    launch *job = malloc(sizeof *job);
    *job = (launch){kernel, blocks, threads, *(fold_task *)parameters[0]};
    enqueue(stream, run_launch, job);
    return CUDA_SUCCESS;
}
