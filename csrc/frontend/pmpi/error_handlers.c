#include "frontend/pmpi/error_handlers.h"

#include "mpi/pmpi.h"

enum { MOST_COMPARED = 256 };

_Atomic bool error_handlers_differ;
static _Atomic hccl_handle jobs_handler; /* mpi4py sets one in each Dup, so asking would cost. */

static hccl_handle handler_of(hccl_handle comm) {
    hccl_handle handler = 0;
    PMPI(Comm_get_errhandler, comm, &handler);
    hccl_handle found = read_handle(&handler, 0);
    PMPI(Errhandler_free, &handler);
    return found;
}

/* MPI_COMM_SELF's default counts for nothing there. */
static bool differs(hccl_handle comm) {
    hccl_handle own = handler_of(comm);
    return own != jobs_handler &&
           !(comm == mpi.comm_self && own == hccl_constants.errors_are_fatal);
}

void compare_error_handlers(hccl_handle comm, hccl_handle handler) {
    if (hccl_constants.tests_use_right_handler) {
        return;
    }
    if (comm == job_comm() || !jobs_handler) {
        jobs_handler = handler_of(job_comm());
    }
    if (comm != job_comm() && comm != mpi.comm_self) {
        if (handler != jobs_handler && find_observed(OBJECT_COMM, comm)) {
            error_handlers_differ = true;
        }
        return;
    }
    hccl_handle handles[MOST_COMPARED];
    comm_reference comms[MOST_COMPARED];
    bool any_differs = differs(mpi.comm_self);
    int count = borrow_usable_comms(handles, comms, MOST_COMPARED);
    for (int i = 0; i < count; i++) {
        any_differs |= differs(handles[i]);
    }
    give_comms_back(comms, count);
    error_handlers_differ = any_differs;
}
