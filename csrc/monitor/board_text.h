/* The parts of a board that hccl_mpi/observe/whereabouts.py reads. Each is a JSON list. */
#pragma once

#include <stdio.h>

#include "observe/threads.h"

/* Whether the thread's description belongs to the call that it is in. */
static inline bool is_described(const thread_record *thread) {
    return thread->name && thread->described_serial == thread->serial;
}

void put_threads(FILE *out);
/* The large sends and receives that have begun, whether or not a thread waits for them. */
void put_open_transfers(FILE *out);
/* For each communicator, its id and how many of MPI's own collective calls this rank has begun. */
void put_collective_calls(FILE *out);
/* The calls of ours that are under way, and the ranks that they wait for. */
void put_queues(FILE *out);
