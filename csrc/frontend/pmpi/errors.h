/* Errors, as MPI's functions give them. */
#pragma once

#include "frontend/pmpi/entry.h"
#include "to_python/callbacks.h"

static inline python_access *access_for(const mpi_call *call) {
    return is_from_wrapped_method(call) ? ask_from_python : ask_from_compiled_code;
}

/* Before the job is aborted. */
void report_failure(void);
_Noreturn void abort_job(hccl_handle comm);

/* In all of these, `comm` may be NULL. */

/* Prints the last refusal, and returns an error code that has its class and its text. */
int code_of_refusal(const communicator *comm);
/* Calls the communicator's error handler, and returns the code if that returns. */
int call_error_handler(const mpi_call *call, const communicator *comm, int code);

static inline int report_refusal(const mpi_call *call, const communicator *comm) {
    return call_error_handler(call, comm, code_of_refusal(comm));
}

/* The same two steps for a wait, whose first error a wrapped method of mpi4py's raises itself. */
int keep_error(const mpi_call *call, const communicator *comm);
int report_error(const mpi_call *call, const communicator *comm, int code);

static inline int report_failed_wait(const mpi_call *call, const communicator *comm) {
    return report_error(call, comm, keep_error(call, comm));
}
