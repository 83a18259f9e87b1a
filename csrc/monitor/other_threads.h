/* What the kernel knows of this process: whether a thread could still act, and whether data moves.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOST_OTHER_THREADS = 256 };

/* Those that are neither the library's, nor MPI's, nor inside a call of MPI. */
typedef struct {
    int count;
    bool has_more;
    struct {
        int id;
        bool is_parked; /* Only another thread of this process can wake it. */
    } each[MOST_OTHER_THREADS];
} other_threads;

void list_other_threads(const int *threads_of_mpi, other_threads *found);
/* Sent and received so far, on all open sockets. */
uint64_t tcp_bytes(void);
