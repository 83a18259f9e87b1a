/* Handles that MPI reuses, or that mpi4py does not know. The argument names the situation. */
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { REQUESTS = 32 };

static int rank;
static atomic_bool is_over;

static void *send_to_self(void *unused) {
    for (int sent = 0, received; !is_over;) {
        MPI_Request requests[2];
        MPI_Irecv(&received, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[0]);
        MPI_Isend(&sent, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    return unused;
}

static int another_thread_reuses_requests(void) {
    pthread_t other;
    pthread_create(&other, NULL, send_to_self, NULL);
    int one = 1, sums[REQUESTS] = {0};
    for (double start = MPI_Wtime(); MPI_Wtime() - start < 1;) {
        MPI_Request requests[REQUESTS];
        for (int i = 0; i < REQUESTS; i++) {
            MPI_Iallreduce(&one, &sums[i], 1, MPI_INT, MPI_SUM, MPI_COMM_SELF, &requests[i]);
        }
        MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);
    }
    is_over = 1;
    pthread_join(other, NULL);
    return sums[REQUESTS - 1] == 1;
}

static int a_handle_comes_back_for_other_ranks(void) {
    MPI_Comm comm;
    int sum = 1;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    PMPI_Comm_free(&comm);
    PMPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum == 1;
}

static atomic_int threads_ready;

static void *exchange_with_self(void *comm) {
    int tag = threads_ready++;
    while (threads_ready < 2) {
        sched_yield();
    }
    MPI_Sendrecv(NULL, 0, MPI_INT, rank, tag, NULL, 0, MPI_INT, rank, tag, *(MPI_Comm *)comm,
                 MPI_STATUS_IGNORE);
    return NULL;
}

static int two_threads_make_the_first_calls(void) {
    int is_right = 1;
    for (int turn = 0; turn < 1000; turn++) {
        MPI_Comm comm;
        MPI_Request request;
        MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank == 0) {
            pthread_t other;
            threads_ready = 0;
            pthread_create(&other, NULL, exchange_with_self, &comm);
            exchange_with_self(&comm);
            pthread_join(other, NULL);
        } else {
            usleep(500); /* It leaves its core to them. */
        }
        int sum = 1;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
        is_right &= sum == 2;
        MPI_Comm_free(&comm);
    }
    return is_right;
}

static int pairs_meet_their_halves(void) {
    MPI_Datatype pairs[] = {MPI_2INTEGER, MPI_2REAL, MPI_2DOUBLE_PRECISION};
    MPI_Datatype halves[] = {MPI_INTEGER, MPI_REAL, MPI_DOUBLE_PRECISION};
    int is_right = 1;
    for (int i = 0; i < 3; i++) {
        int data[4] = {rank, rank};
        MPI_Bcast(data, 1 + rank, rank ? halves[i] : pairs[i], 1, MPI_COMM_WORLD);
        is_right &= data[1] == 1;
    }
    return is_right;
}

/* Many values tie, and the indices fall with the rank for some elements and rise for others. */
#define LOCATES_AS_MPI_DOES(type, datatype)                                          \
    for (int count = 1; count < 100000; count *= 37) {                               \
        type(*own)[2] = malloc(3 * count * sizeof *own), (*found)[2] = own + count;  \
        for (int i = 0; i < count; i++) {                                            \
            own[i][0] = i * (rank + 2) % 3 - 1;                                      \
            own[i][1] = i % 2 ? rank : -rank;                                        \
        }                                                                            \
        for (int is_max = 0; is_max < 2; is_max++) {                                 \
            MPI_Op op = is_max ? MPI_MAXLOC : MPI_MINLOC;                            \
            MPI_Allreduce(own, found, count, datatype, op, MPI_COMM_WORLD);          \
            PMPI_Allreduce(own, found + count, count, datatype, op, MPI_COMM_WORLD); \
            is_right &= !memcmp(found, found + count, count * sizeof *own);          \
        }                                                                            \
        free(own);                                                                   \
    }

static int fortrans_pairs_are_located(void) {
    int is_right = 1;
    LOCATES_AS_MPI_DOES(int, MPI_2INTEGER)
    LOCATES_AS_MPI_DOES(float, MPI_2REAL)
    LOCATES_AS_MPI_DOES(double, MPI_2DOUBLE_PRECISION)
    return is_right;
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int is_right = !strcmp(argv[1], "reused requests")  ? another_thread_reuses_requests()
                   : !strcmp(argv[1], "freed directly") ? a_handle_comes_back_for_other_ranks()
                   : !strcmp(argv[1], "first calls")    ? two_threads_make_the_first_calls()
                   : !strcmp(argv[1], "locations")      ? fortrans_pairs_are_located()
                                                        : pairs_meet_their_halves();
    puts(is_right ? "right" : "wrong");
    return MPI_Finalize();
}
