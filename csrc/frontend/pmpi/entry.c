#include "frontend/pmpi/entry.h"

#include "call/ops.h"
#include "frontend/pmpi/collectives.h"
#include "frontend/pmpi/served_comms.h"
#include "frontend/pmpi/waits.h"

_Thread_local python_context from_python;
interposer *the_interposer;

static word mpi4py_bounds[2];
static bool serves_communicators;

bool is_from_mpi4py(const mpi_call *call) {
    word caller = caller_in(call->function, call->arguments);
    return mpi4py_bounds[0] <= caller && caller < mpi4py_bounds[1];
}

static int handle(mpi_function_id function, const word *arguments) {
    mpi_call call = {function, arguments};
    if (concerns_requests(function)) {
        return handle_requests(&call);
    }
    if (frees_comm(function)) {
        return free_comm(&call);
    }
    if (from_python.calls_for_mpi || !serves_communicators) {
        int depth = from_python.calls_for_mpi;
        from_python.calls_for_mpi = 0; /* An attribute's callback makes calls for the program. */
        int error = pass_on(function, arguments);
        from_python.calls_for_mpi = depth;
        return error;
    }
    return is_collective(function)                ? run_collective(&call)
           : function == CALL_Comm_set_errhandler ? set_error_handler(&call)
                                                  : construct_comm(&call);
}

void hccl_take_mpi_calls(uintptr_t interposer, bool takes_collectives, const uintptr_t bounds[2]) {
    the_interposer = (void *)interposer;
    watched_handles = &the_interposer->request_count;
    mpi4py_bounds[0] = bounds[0];
    mpi4py_bounds[1] = bounds[1];
    the_interposer->handle = handle;
    if (takes_collectives) {
        serves_communicators = true;
        the_interposer->hand_over = hand_over_for_fortran;
    }
}
