/* A compiled program that gives MPI its GPU pointers, and never waits for its stream. It loads the
   driver only after MPI_Init, as CUDA's runtime does. */
#include <assert.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { COUNT = 3000, BYTES = COUNT * sizeof(int), NON_BLOCKING = 1 };

static void *driver, *stream;

#define CUDA(name, ...) assert(((int (*)())dlsym(driver, name))(__VA_ARGS__) == 0)

/* The values arrive late, like those of a slow kernel. */
static int *on_gpu(int value) {
    int *source, *array;
    CUDA("cuMemHostAlloc", &source, (size_t)BYTES, 0);
    CUDA("cuMemAlloc_v2", &array, (size_t)BYTES);
    for (int i = 0; i < COUNT; i++) {
        source[i] = value;
    }
    CUDA("cuLaunchHostFunc", stream, usleep, (void *)10000);
    CUDA("cuMemcpyAsync", array, source, (size_t)BYTES, stream);
    return array;
}

static void check(const int *array, int value) {
    static int found[COUNT];
    CUDA("cuMemcpyAsync", found, array, (size_t)BYTES, stream);
    CUDA("cuStreamSynchronize", stream);
    for (int i = 0; i < COUNT; i++) {
        assert(found[i] == value);
    }
}

int main(int argc, char **argv) {
    int rank, size, on_host[COUNT] = {0};
    void *context;
    MPI_Request requests[2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int (*takes_cuda_buffers)(void) = dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    assert(takes_cuda_buffers());
    MPI_Allreduce(MPI_IN_PLACE, on_host, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    driver = dlopen("libcuda.so.1", RTLD_NOW);
    CUDA("cuInit", 0);
    CUDA("cuDevicePrimaryCtxRetain", &context, 0);
    CUDA("cuCtxSetCurrent", context);
    CUDA("cuStreamCreate", &stream, NON_BLOCKING);

    int *total = on_gpu(1); /* The same call as before, but for where its buffer lies. */
    MPI_Allreduce(MPI_IN_PLACE, total, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    check(total, size);

    MPI_Iallreduce(on_gpu(2), total, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    check(total, 2 * size);

    int *halo = on_gpu(-1), next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Irecv(halo, COUNT, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(on_gpu(rank), COUNT, MPI_INT, next, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    check(halo, previous);

    void *current;
    CUDA("cuCtxGetCurrent", &current);
    assert(current == context);
    MPI_Finalize();
    puts("passed");
}
