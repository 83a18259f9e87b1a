#include "frontend/pmpi/errors.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "frontend/pmpi/served_comms.h"
#include "mpi/pmpi.h"
#include "observe/last_report.h"
#include "observe/survey.h"

/* mpiexec drops what it has not forwarded when the job is aborted. */
static const int64_t TIME_FOR_OUTPUT = 200 * MILLISECOND;

/* MPI has only so many codes, and a failed communicator gives the same error again and again. */
int code_of_refusal(const communicator *comm) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static char last_text[255]; /* Open MPI takes no more. */
    static int last_code;
    int class = hccl_constants.error_classes[last_refusal.kind];
    pthread_mutex_lock(&mutex);
    if (strncmp(last_text, last_refusal.text, sizeof last_text - 1)) {
        memcpy(last_text, last_refusal.text, sizeof last_text - 1);
        if (PMPI(Add_error_code, class, &last_code) ||
            PMPI(Add_error_string, last_code, last_text)) {
            last_code = class;
        }
    }
    int code = last_code;
    pthread_mutex_unlock(&mutex);
    fprintf(stderr, "hccl_mpi: rank %d: %s\n", comm ? comm->settings->rank : own_rank_in_job(),
            last_refusal.text);
    return code;
}

static void report(void *unused) {
    (void)unused;
    hccl_report_failure();
}

/* The monitor needs the GIL for this rank's counts. */
void report_failure(void) { python.without_gil(report, NULL); }

void abort_job(hccl_handle comm) {
    report_failure();
    nap(TIME_FOR_OUTPUT);
    PMPI(Abort, comm, 1);
    _exit(1); /* MPICH 5.0 returns, and leaves the end to mpiexec. */
}

int call_error_handler(const mpi_call *call, const communicator *comm, int code) {
    comm = !comm ? find_served(job_comm()) : comm->parent ?: comm;
    hccl_handle handle = comm && comm->handle ? comm->handle : mpi.comm_self, handler = 0;
    PMPI(Comm_get_errhandler, handle, &handler);
    bool returns = read_handle(&handler, 0) == hccl_constants.errors_return;
    bool is_fatal = read_handle(&handler, 0) == hccl_constants.errors_are_fatal;
    PMPI(Errhandler_free, &handler);
    /* mpi4py sets that handler for its own calls. A library that never chose it checks no codes. */
    bool would_be_ignored =
        returns && !(comm && comm->program_handles_errors) && !is_from_mpi4py(call);
    if (would_be_ignored) {
        abort_job(handle);
    }
    if (is_fatal) {
        report_failure();
    }
    if (!returns) {
        nap(TIME_FOR_OUTPUT);
    }
    PMPI(Comm_call_errhandler, handle, code);
    return code;
}

int keep_error(const mpi_call *call, const communicator *comm) {
    if (!is_from_wrapped_method(call)) {
        return code_of_refusal(comm);
    }
    PyGILState_STATE gil = PyGILState_Ensure();
    raise_refusal(NULL);
    *from_python.exception = *from_python.exception ?: take_exception();
    PyErr_Clear();
    PyGILState_Release(gil);
    return hccl_constants.error_classes[HCCL_CALL_FAILED];
}

int report_error(const mpi_call *call, const communicator *comm, int code) {
    return is_from_wrapped_method(call) ? code : call_error_handler(call, comm, code);
}
