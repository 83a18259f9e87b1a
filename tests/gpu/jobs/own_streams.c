/* A program for a CUDA-aware MPI, which communicates while one of its streams is busy. The memory
   is managed, so any MPI can read it. */
#include <assert.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { NON_BLOCKING = 1, ATTACH_GLOBAL = 1 };

static _Atomic int has_communicated;

#define CUDA(name, ...) assert(((int (*)())dlsym(driver, name))(__VA_ARGS__) == 0)

static void await_communication(void *unused) {
    while (!has_communicated) {
        usleep(1000);
    }
}

int main(int argc, char **argv) {
    int rank, *value;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *stream;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CUDA("cuInit", 0);
    CUDA("cuDevicePrimaryCtxRetain", &context, 0);
    CUDA("cuCtxSetCurrent", context);
    CUDA("cuStreamCreate", &stream, NON_BLOCKING);
    CUDA("cuMemAllocManaged", &value, sizeof *value, ATTACH_GLOBAL);
    CUDA("cuLaunchHostFunc", stream, await_communication, NULL);

    *value = rank;
    MPI_Sendrecv_replace(value, 1, MPI_INT, !rank, 0, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    assert(*value == !rank);
    MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    assert(*value == 1);

    has_communicated = 1;
    CUDA("cuStreamSynchronize", stream);
    puts("passed");
    return MPI_Finalize();
}
