#include "frontend/pmpi/collectives.h"

#include <stdlib.h>

#include "call/call_form.h"
#include "frontend/pmpi/repeats.h"
#include "frontend/pmpi/requests.h"

/* A call as MPI was given it. */
typedef struct {
    mpi_function_id function;
    const word *arguments;
} mpi_call;

static int hand_over(const mpi_call *it, const served_comm *comm, hccl_reason reason) {
    hccl_count_hand_over(comm ? comm->session->comm : NULL, reason);
    return pass_on(it->function, it->arguments);
}

/* ---- Plans ---- */

/* The cache owns the plan. Returns MPI's error code. */
static int find_plan(served_comm *comm, read_call *call) {
    const hccl_arguments *arguments = &call->call.arguments;
    uint64_t key = plan_key_of(arguments, comm->session->settings->size, call->in_place);
    if (!comm->keeps_plans) {
        clear_plans(&comm->plans);
    }
    call->plan = find_cached_plan(&comm->plans, key);
    call->call.fast = call->plan != NULL;
    if (!call->plan) {
        answer found = ask("plan", comm->session, (intptr_t)arguments, call->in_place);
        if (found.error || !(call->plan = found.plan ?: copy_plan("", 0))) {
            return report_answer(comm, found);
        }
        call->plan->reason = found.number;
        cache_plan(&comm->plans, key, call->plan);
    }
    call->call.plan = (const hccl_plan *)call->plan->plan;
    return 0;
}

/* Decides how the call runs. What goes to MPI becomes a barrier that compares the signatures. */
static int prepare(const mpi_call *it, served_comm *comm, read_call *call, verdict *how) {
    given_collective sorted, *given = &sorted;
    sort_parameters(it->function, it->arguments, given);
    hccl_arguments *arguments = &call->call.arguments;
    bool has_neighbors = is_neighborhood(given->collective);
    if (has_neighbors && !comm->neighborhood) {
        answer found = ask("neighborhood", comm->session, comm->handle, 0);
        comm->neighborhood = (const hccl_neighborhood *)found.number;
        free(found.error); /* MPI will say that it has no topology. */
    }
    *how = read_collective(comm, given, call);
    if (*how >= OWN_BLOCK_DIFFERS) {
        return report_error(comm, *how == CANNOT_BE_READ
                                      ? "ran out of memory, or MPI cannot describe the datatype"
                                      : "this rank sends itself a block of another size than it "
                                        "receives, expected counts and datatypes that agree");
    }
    if (*how == RUNS_HERE && has_neighbors) {
        call->call.plan = neighbor_plan(comm->neighborhood, given->collective);
        call->call.fast = true;
        return 0;
    }
    int error = *how == RUNS_HERE ? find_plan(comm, call) : 0;
    if (*how == RUNS_HERE && !error && !call->plan->bytes) {
        *how = GOES_TO_MPI;
        call->reason = call->plan->reason;
    }
    if (*how == GOES_TO_MPI) {
        describe_hand_over(arguments, given->collective, given->root, arguments->signature.op);
        error = find_plan(comm, call);
    } else if (*how == HAS_BAD_ARGUMENTS) {
        call->reason = HCCL_BAD_ARGUMENTS;
    }
    return error;
}

/* As Session.compare_signatures has it, since another rank may be there. */
static bool compares_first(const served_comm *comm, const read_call *call, call_form form) {
    const hccl_comm_settings *settings = comm->session->settings;
    bool may_lock = door.locks_in_ops && is_user_op(call->call.arguments.signature.op);
    return (settings->checks_signatures || settings->copies_buffers) &&
           (form == BLOCKING_FORM || (form == NONBLOCKING_FORM && !may_lock));
}

/* ---- The three forms ---- */

static int run_to_end(const served_comm *comm, hccl_call *call) {
    call->comm = comm->session->comm;
    call->event = NULL;
    call->nonblocking = false;
    call->engine = comm->session->settings->blocking_engine;
    hccl_submit(&call, 1, NULL);
    await_call(comm, call);
    return outcome_of(comm, call);
}

static int run_blocking(const mpi_call *it, served_comm *comm) {
    read_call call;
    if (recall_call(it->function, it->arguments, comm, &call.call)) {
        return run_to_end(comm, &call.call);
    }
    verdict how;
    int error = prepare(it, comm, &call, &how);
    if (!error && how == RUNS_HERE) {
        remember_read_call(it->function, it->arguments, comm, &call);
        error = run_to_end(comm, &call.call);
    } else if (!error && how == GOES_TO_MPI && compares_first(comm, &call, BLOCKING_FORM)) {
        error = run_to_end(comm, &call.call);
    }
    release_call(&call);
    return error || how == RUNS_HERE ? error : hand_over(it, comm, call.reason);
}

static int make_request(const mpi_call *it, served_comm *comm) {
    call_form form = form_of(it->function);
    request *made = new_request(comm);
    if (!made) {
        return report_error(comm, "ran out of memory");
    }
    verdict how;
    int error = prepare(it, comm, &made->call, &how);
    hccl_reason reason = made->call.reason;
    if (!error && how == RUNS_HERE) {
        word address = it->arguments[ARITIES[it->function] - 1];
        return publish_request(made, form == PERSISTENT_FORM, address);
    }
    if (!error && how == GOES_TO_MPI && compares_first(comm, &made->call, form)) {
        start_unattended(made);
    } else {
        discard_request(made);
    }
    return error ?: hand_over(it, comm, reason);
}

/* It gets a queue of its own, since persistent calls may start in any order. */
static int make_persistent_request(const mpi_call *it, const served_comm *parent) {
    answer queue = ask("subsession", parent->session, 0, 0);
    served_comm *comm = queue.session ? new_served(parent->handle, queue.session, true) : NULL;
    int error = comm ? make_request(it, comm) : report_answer(parent, queue);
    release_served(comm);
    return error;
}

int run_collective(mpi_function_id function, const word *arguments) {
    mpi_call it = {function, arguments};
    call_form form = form_of(function);
    served_comm *comm = find_served(comm_among(function, arguments));
    if (!comm) {
        return hand_over(&it, NULL, HCCL_UNKNOWN_COMM);
    }
    if (comm->session->suspended && ask("is_given_up", comm->session, 0, 0).number) {
        return hand_over(&it, comm, HCCL_AFTER_ERROR);
    }
    if (form == BLOCKING_FORM) {
        return run_blocking(&it, comm);
    }
    if (comm->session->settings->nonblocking_engine == HCCL_MPI_ITSELF) {
        return hand_over(&it, comm, HCCL_NO_THREADS);
    }
    return form == PERSISTENT_FORM ? make_persistent_request(&it, comm) : make_request(&it, comm);
}

int hand_over_for_fortran(mpi_function_id function, const word *arguments) {
    const served_comm *comm = find_served(comm_among(function, arguments));
    return hand_over(&(mpi_call){function, arguments}, comm, HCCL_FORTRAN_REQUEST);
}
