/* For C programs with scenarios. The arguments name those to run. Link with -rdynamic. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SIZE = 3 };
static int rank;

#define HAS_PERSISTENT_CALLS (MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5)
#define SCENARIO(name) void name(MPI_Comm comm)
#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == MPI_SUCCESS)

static void check(int holds, const char *condition, int line) {
    if (!holds) {
        fprintf(stderr, "rank %d, line %d: %s\n", rank, line, condition);
        usleep(200000); /* mpiexec drops output that it has not yet forwarded. */
        MPI_Abort(MPI_COMM_WORLD, 1);
        _exit(1);
    }
}

/* Each scenario gets a duplicate of the world, whose errors are returned. */
int main(int argc, char **argv) {
    int size, level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(size == SIZE);
    for (int i = 1; i < argc; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        ((void (*)(MPI_Comm))dlsym(RTLD_DEFAULT, argv[i]))(comm);
        MPI_Barrier(MPI_COMM_WORLD);
        OK(MPI_Comm_free(&comm));
        if (rank == 0) {
            printf("passed: %s\n", argv[i]);
            fflush(stdout);
        }
    }
    return MPI_Finalize();
}
