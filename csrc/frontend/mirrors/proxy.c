#include "frontend/mirrors/proxy.h"

#include "mpi/calls.h"
#include "mpi/pmpi.h"

/* MPI does not say whether it asks for a wait or for a test, and a test must not block for good. */
static const int64_t LONGEST_WAIT = 10 * SECOND;

static int await_and_deliver(mirrored_call *it, mpi_status *status) {
    int has_ended = false, error;
    for (int64_t began = now_ns(), waited;
         !(error = PMPI(Request_get_status, it->in_mpi, &has_ended, status)) && !has_ended;) {
        if ((waited = now_ns() - began) > LONGEST_WAIT) {
            fail_on_device("a wait or test that bypasses this library, such as PMPI_Wait, has "
                           "blocked on its request for 10 s");
            end_job_for_device_failure(it->function);
        }
        pause_after(waited);
    }
    /* Code that passes us by may never look at an error. */
    if (!error && !deliver_mirrors(it, status)) {
        end_job_for_device_failure(it->function);
    }
    return error;
}

static int cancel(mirrored_call *it, int has_ended) {
    (void)has_ended;
    hccl_handle handle = it->in_mpi;
    return PMPI(Cancel, narrow(&handle));
}

bool make_proxy(mirrored_call *it, int (*when_freed)(mirrored_call *it)) {
    hccl_handle made = it->in_mpi;
    if (it->has_no_proxy) {
        it->handle = made;
        return true;
    }
    if (PMPI(Grequest_start, await_and_deliver, when_freed, cancel, it, &made)) {
        return fail_on_device("MPI has no room for another request");
    }
    PMPI(Grequest_complete, it->handle = read_handle(&made, 0));
    return true;
}

void free_proxy(mirrored_call *it) {
    hccl_handle handle = it->handle;
    if (!it->has_no_proxy) {
        PMPI(Request_free, narrow(&handle));
    }
}
