#include "mpi/last_pmi_requests.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "kernels/pthread_tools.h"

static const char *answer_to(const char *request) {
    int status = EXIT_FAILURE;
    if (strstr(request, "cmd=abort") == request) {
        sscanf(request, "cmd=abort exitcode=%d", &status);
        _exit(status);
    }
    /* The ranks have just met in our own part of MPI_Finalize. */
    if (strstr(request, "cmd=barrier_in") == request) {
        return "cmd=barrier_out\n";
    }
    if (strstr(request, "cmd=finalize") == request) {
        return "cmd=finalize_ack\n";
    }
    fprintf(stderr, "hccl_mpi: this needs mpirun, since MPI asks its launcher for %s\n", request);
    return "cmd=refusal rc=-1\n";
}

/* It uses no FILE, whose lock a thread that flushes all files would wait for. */
static void *answer_requests(void *argument) {
    name_own_thread("pmi");
    int connection = (int)(intptr_t)argument;
    char request[64];
    size_t length = 0;
    for (char next; read(connection, &next, 1) == 1;) {
        if (next == '\n') {
            request[length] = '\0';
            const char *answer = answer_to(request);
            send(connection, answer, strlen(answer), MSG_NOSIGNAL);
            length = 0;
        } else if (length + 1 < sizeof request) {
            request[length++] = next;
        }
    }
    return NULL;
}

bool hccl_answer_last_pmi_requests(int connection) {
    pthread_t thread;
    void *argument = (void *)(intptr_t)connection;
    return start_thread_without_signals(&thread, answer_requests, argument) &&
           !pthread_detach(thread);
}
