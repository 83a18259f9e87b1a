#include "frontend/pmpi/collectives.h"

#include "frontend/pmpi/calls_in_mpi.h"
#include "frontend/pmpi/errors.h"
#include "frontend/pmpi/parameters.h"
#include "frontend/pmpi/served_comms.h"
#include "to_python/callbacks.h"

/* A persistent call whose starts are nonblocking calls of MPI's, on a duplicate. */
typedef struct {
    mpi_function_id function;
    hccl_handle duplicate;
    word arguments[];
} restartable_call;

static bool start_as_nonblocking(request *it) {
    restartable_call *call = it->starter;
    call->arguments[ARITIES[call->function] - 1] = (word)&it->running;
    int error = pass_on(call->function, call->arguments);
    it->running = read_handle(&it->running, 0);
    return !error || refuse(HCCL_CALL_FAILED, "MPI could not start the call");
}

static void free_restartable(void *resource) {
    restartable_call *call = resource;
    if (!hccl_has_finalized()) {
        PMPI(Comm_free, &call->duplicate);
    }
}

static int hand_over(request *it, const mpi_call *call) {
    if (mode_of(call->function) != PERSISTENT || !hccl_constants.has_faulty_persistent_calls) {
        return run_in_mpi(call);
    }
    int arity = ARITIES[call->function];
    restartable_call *kept = hold_memory(&it->held, sizeof *kept + arity * sizeof(word));
    if (!kept || !hold_arguments(it, call, kept->arguments)) {
        return report_refusal(call, it->comm);
    }
    kept->function = call->function - PERSISTENT + NONBLOCKING;
    int error = PMPI(Comm_dup, comm_in(call), &kept->duplicate);
    if (error) {
        return error;
    }
    kept->arguments[arity - 3] = read_handle(&kept->duplicate, 0);
    it->start_in_mpi = start_as_nonblocking;
    if (!(it->starter = hold(&it->held, free_restartable, kept)) || !make_persistent(it)) {
        return report_refusal(call, it->comm);
    }
    write_handle((void *)at(call, arity), 0, it->handle);
    return 0;
}

static int run_on(communicator *comm, const mpi_call *call) {
    call_mode mode = mode_of(call->function);
    hccl_reason reason = reason_for_all(comm, mode, is_typed_call(call));
    bool ends_here = mode == BLOCKING || (mode == NONBLOCKING && reason);
    request on_stack, *it = ends_here ? &on_stack : new_request(comm, false);
    if (!it) {
        return report_refusal(call, comm);
    }
    if (ends_here) {
        begin_blocking_request(it, comm, false);
    }
    it->reason = reason;
    bool succeeded = (it->reason || prepare_compiled_call(it, call)) &&
                     dispatch(it, mode, ask_from_compiled_code);
    if (succeeded && !it->reason && mode != BLOCKING) {
        write_handle((void *)at(call, ARITIES[call->function]), 0, it->handle);
    }
    int error = !succeeded ? report_refusal(call, comm) : it->reason ? hand_over(it, call) : 0;
    ends_here ? end_blocking_request(it) : release_request(it);
    return error;
}

int run_collective(const mpi_call *call) {
    communicator *comm = find_served(comm_in(call));
    if (!comm) {
        count_hand_over(NULL, HCCL_UNKNOWN_COMM);
        return run_in_mpi(call);
    }
    observed_call observed = enter_mpi_call(call);
    int error = run_on(comm, call);
    leave_call(observed);
    return error;
}

int hand_over_for_fortran(mpi_function_id function, const word *arguments) {
    count_hand_over(find_served(comm_in(&(mpi_call){function, arguments})), HCCL_FORTRAN_REQUEST);
    return run_in_mpi(&(mpi_call){function, arguments});
}
