/* The first argument names what happens. As a shared library it serves calls from Python. */
#define _GNU_SOURCE
#include <fenv.h>
#include <locale.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank;

int sum_in_c(MPI_Fint comm, int value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_Comm_f2c(comm));
    return value;
}

void whole_program(void) {
    MPI_Init(NULL, NULL);
    printf("sum %d\n", sum_in_c(MPI_Comm_c2f(MPI_COMM_WORLD), 1));
    MPI_Finalize();
}

static void print_error(MPI_Comm *comm, int *code, ...) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    (void)comm;
    MPI_Error_string(*code, text, &length);
    printf("handler: %s\n", text);
}

static int disagree(MPI_Comm comm, int is_nonblocking) {
    double values[4] = {0};
    MPI_Request request;
    if (!is_nonblocking) {
        return MPI_Allreduce(MPI_IN_PLACE, values, 3 + (rank == 2), MPI_DOUBLE, MPI_SUM, comm);
    }
    MPI_Iallreduce(MPI_IN_PLACE, values, 3 + (rank == 2), MPI_DOUBLE, MPI_SUM, comm, &request);
    return MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
}

static void handle_errors(int is_nonblocking) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(print_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    int has_failed = disagree(comm, is_nonblocking) != MPI_SUCCESS;
    printf("failed on %d ranks\n", sum_in_c(MPI_Comm_c2f(MPI_COMM_WORLD), has_failed));
}

/* MPIs differ in whose handler gets an error that belongs to no communicator. */
static void misuse_a_datatype(MPI_Comm returning) {
    MPI_Datatype made;
    MPI_Comm_set_errhandler(returning, MPI_ERRORS_RETURN);
    printf("refused %d\n", MPI_Type_contiguous(-1, MPI_INT, &made) != MPI_SUCCESS);
}

static void print_surroundings(void) {
    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    printf("fatal %d, traps %d\n", handler == MPI_ERRORS_ARE_FATAL, fegetexcept());
    printf("locale %s\n", setlocale(LC_ALL, NULL));
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        putchar(action.sa_handler == SIG_DFL ? 'd' : action.sa_handler == SIG_IGN ? 'i' : 'h');
    }
    puts("");
    fflush(stdout);
    if (system("env | grep -E '^(LD_PRELOAD|HCCL_|LC_|MPI4PY|OPENBLAS)' | sort; head -n 1")) {
        abort();
    }
}

int main(int argc, char **argv) {
    const char *situation = argv[1];
    int provided, is_nonblocking = !strcmp(situation, "nonblocking");
    MPI_Init_thread(&argc, &argv, is_nonblocking ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                    &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(situation, "mismatch")) {
        disagree(MPI_COMM_WORLD, 0);
        puts("went on");
    } else if (!strcmp(situation, "handler") || is_nonblocking) {
        handle_errors(is_nonblocking);
    } else if (!strcmp(situation, "world") || !strcmp(situation, "self")) {
        misuse_a_datatype(!strcmp(situation, "world") ? MPI_COMM_WORLD : MPI_COMM_SELF);
    } else if (!strcmp(situation, "absent")) {
        sleep(rank == 1 ? 30 : 0);
        MPI_Barrier(MPI_COMM_WORLD);
    } else if (!strcmp(situation, "surroundings")) {
        feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
        sum_in_c(MPI_Comm_c2f(MPI_COMM_WORLD), 1);
        print_surroundings();
        MPI_Finalize();
        return 7;
    } else {
        printf("sum %d\n", sum_in_c(MPI_Comm_c2f(MPI_COMM_WORLD), 1));
    }
    return MPI_Finalize();
}
