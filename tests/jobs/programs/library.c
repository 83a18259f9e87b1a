/* A C library for Python programs. It ignores error codes, as many do. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

int sum_of(MPI_Comm comm, int count) {
    int *values = calloc(count, sizeof(int));
    values[count - 1] = 1;
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, comm);
    count = values[count - 1];
    free(values);
    return count;
}

int later_sum_of(MPI_Comm comm, int count) {
    int values[8] = {1};
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return values[0];
}

int count_wrong_sums_alone(int thread) {
    int sent[64], received[64], wrong = 0;
    for (int step = 0; step < 40000; step++) {
        int count = 1 + (7 * step + 13 * thread) % 60;
        sent[count - 1] = step, sent[count] = 0, received[count] = -1;
        MPI_Allreduce(sent, received, count, MPI_INT, MPI_SUM, MPI_COMM_SELF);
        wrong += received[count - 1] != step || received[count] != -1;
    }
    return wrong;
}

void handle_errors(MPI_Comm comm) { MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN); }

/* Each call needs a plan or a communicator that is new. */
void solve(void) {
    MPI_Comm copy, half, ring;
    MPI_Request request;
    int rank, size, neighbors[2], first;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int is_right = sum_of(MPI_COMM_WORLD, 70000) == size;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_split(copy, rank % 2, rank, &half);
    is_right &= sum_of(half, 300) == (size + 1 - rank % 2) / 2;
    MPI_Cart_create(copy, 1, &size, (int[]){1}, 0, &ring);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, neighbors, 1, MPI_INT, ring);
    is_right &= neighbors[0] == (rank + size - 1) % size && neighbors[1] == (rank + 1) % size;
    first = rank + 5;
    MPI_Ibcast(&first, 1, MPI_INT, 0, ring, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&ring), MPI_Comm_free(&half), MPI_Comm_free(&copy);
    puts(is_right && first == 5 ? "solved" : "wrong");
    fflush(stdout);
}

static void *solve_as_thread(void *unused) {
    solve();
    return unused;
}

void solve_in_a_thread(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, solve_as_thread, NULL);
    pthread_join(worker, NULL);
}

static void solve_and_finalize(void) { solve(), MPI_Finalize(); }

void solve_at_exit(void) { atexit(solve_and_finalize); }
