/* Errors, as MPI's functions give them. */
#pragma once

#include "frontend/pmpi/entry.h"

/* Prints the last refusal, and returns an error code that has its class and its text. */
int code_of_refusal(const communicator *comm);
/* Calls the communicator's error handler, and returns the code if that returns. */
int call_error_handler(const mpi_call *call, const communicator *comm, int code);

static inline int report_refusal(const mpi_call *call, const communicator *comm) {
    return call_error_handler(call, comm, code_of_refusal(comm));
}
