/* What the kernel knows of this process: whether a thread could still act, and whether data moves.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOST_OTHER_THREADS = 256 };

/* hccl_mpi/observe/whereabouts.py has the same. */
typedef enum {
    THREAD_PARKED,  /* Only another thread of this process can wake it. */
    THREAD_SERVICE, /* It looks like a runtime's: it has a name of its own, or is a timer. */
    THREAD_ACTIVE
} thread_state;

/* Those that are neither the library's, nor MPI's, nor inside a call of MPI. */
typedef struct {
    int count;
    bool has_more;
    struct {
        int id;
        thread_state state;
    } each[MOST_OTHER_THREADS];
} other_threads;

void list_other_threads(const int *threads_of_mpi, other_threads *found);
/* Sent and received so far, on all open sockets. */
uint64_t tcp_bytes(void);
