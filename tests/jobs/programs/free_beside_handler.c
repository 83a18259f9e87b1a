/* One thread frees communicators, while a call of another makes the library look at all of them. */
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { ROUNDS = 100, COMMS = 30 };

static atomic_bool is_done;

static void *set_handlers(void *unused) {
    while (!is_done) {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    }
    return unused;
}

int main(void) {
    int level;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    pthread_t thread;
    pthread_create(&thread, NULL, set_handlers, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Comm comms[COMMS];
        for (int i = 0; i < COMMS; i++) {
            MPI_Comm_dup(MPI_COMM_SELF, &comms[i]);
        }
        for (int i = 0; i < COMMS; i++) {
            MPI_Comm_free(&comms[i]);
        }
    }
    is_done = 1;
    pthread_join(thread, NULL);
    puts("ended");
    return MPI_Finalize();
}
