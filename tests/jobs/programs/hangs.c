/* As hangs.py. With an argument it is legal, since a thread from before MPI_Init will send. */
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

static _Atomic int rank = -1;

static void *send_later(void *unused) {
    sleep(7);
    if (rank == 0) {
        PMPI_Send(&(int){1}, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    }
    return unused;
}

static void exchange(MPI_Comm comm) {
    MPI_Request request;
    int value;
    MPI_Irecv(&value, 1, MPI_INT, !rank, 0, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* waits */
    if (rank == 1) {
        MPI_Send(&value, 1, MPI_INT, 0, 0, comm);
    }
}

int main(int count, char **words) {
    pthread_t thread;
    int own, level;
    if (count > 1) {
        pthread_create(&thread, NULL, send_later, NULL);
    }
    MPI_Init_thread(&count, &words, count > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &own);
    rank = own;
    exchange(MPI_COMM_WORLD);
    pthread_join(thread, NULL);
    return MPI_Finalize();
}
