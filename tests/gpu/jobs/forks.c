/* A program that uses no GPU. One thread exchanges messages while another forks children that load
   a library. */
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic int has_ended;

static void *fork_children(void *unused) {
    int status = 0;
    for (int i = 0; i < 300 && !status; i++) {
        pid_t child = fork();
        if (!child) {
            alarm(10);
            _exit(!dlopen("libBrokenLocale.so.1", RTLD_NOW));
        }
        waitpid(child, &status, 0);
    }
    puts(status ? "a child failed" : "passed");
    has_ended = 1;
    return unused;
}

int main(int argc, char **argv) {
    int level, sent = 0, received;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    pthread_create(&thread, NULL, fork_children, NULL);
    while (!has_ended) {
        MPI_Sendrecv(&sent, 1, MPI_INT, 0, 0, &received, 1, MPI_INT, 0, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    }
    pthread_join(thread, NULL);
    return MPI_Finalize();
}
