#include "frontend/pmpi/calls_in_mpi.h"

#include "frontend/pmpi/error_handlers.h"
#include "frontend/pmpi/errors.h"
#include "frontend/pmpi/parameters.h"
#include "frontend/pmpi/served_comms.h"
#include "observe/open_requests.h"

typedef struct {
    uint8_t place; /* Of the object among the arguments, from 1. */
    object_kind object, makes;
    awaited_kind awaits;
} call_facts;

#define FACTS(name, arity, place, object, awaits, makes) \
    [CALL_##name] = {place, OBJECT_##object, OBJECT_##makes, AWAITS_##awaits},
static const call_facts OTHER_CALLS[FUNCTION_COUNT] = {CALLS_IN_MPI(FACTS)};

static bool is_constructor(mpi_function_id function) {
    return function >= CALL_Comm_dup && function < CALL_Comm_free;
}

static call_facts facts_of(mpi_function_id function) {
    if (is_collective(function)) {
        return (call_facts){ARITIES[function - mode_of(function)], OBJECT_COMM,
                            .awaits = AWAITS_ALL};
    }
    if (function == CALL_Comm_create_group) {
        return (call_facts){2, OBJECT_GROUP, .awaits = AWAITS_ALL};
    }
    if (is_constructor(function)) {
        return (call_facts){1, OBJECT_COMM, OBJECT_COMM, AWAITS_ALL};
    }
    return OTHER_CALLS[function];
}

static bool makes_request(mpi_function_id function) {
    return is_collective(function)
               ? mode_of(function) == NONBLOCKING
               : function == CALL_Comm_idup || function == CALL_Comm_idup_with_info;
}

static bool frees_object(mpi_function_id function) {
    return function == CALL_Win_free || function == CALL_File_close;
}

/* A file's handle is a pointer on every MPI. */
static hccl_handle handle_at(object_kind kind, word address) {
    return !address ? 0 : kind == OBJECT_FILE ? *(word *)address : read_handle((void *)address, 0);
}

static hccl_handle object_in(const mpi_call *call, call_facts facts) {
    word argument = at(call, facts.place);
    return frees_object(call->function)  ? handle_at(facts.object, argument)
           : facts.object == OBJECT_FILE ? argument
                                         : as_handle(argument);
}

static void note_results(const mpi_call *call, call_facts facts, observed_comm *comm,
                         operation what) {
    mpi_function_id function = call->function;
    bool is_pending = makes_request(function);
    word last = at(call, ARITIES[function]), made = at(call, ARITIES[function] - is_pending);
    if (is_pending) {
        note_request(read_handle((void *)last, 0), &what);
    }
    if (facts.makes == OBJECT_COMM) {
        observe_child(comm, comm->is_inter ? 0 : what.sequence, duplicates_comm(function),
                      is_pending, handle_at(OBJECT_COMM, made));
    } else if (facts.makes) {
        observe_object(facts.makes, handle_at(facts.makes, made), comm);
    }
}

static int observe(const mpi_call *call) {
    call_facts facts = facts_of(call->function);
    hccl_handle object = object_in(call, facts);
    observed_comm *comm = facts.object == OBJECT_GROUP ? observe_group(object)
                          : facts.object               ? find_observed(facts.object, object)
                                                       : NULL;
    bool is_counted = comm && facts.awaits == AWAITS_ALL && facts.object != OBJECT_GROUP;
    operation what = {comm && !comm->is_inter ? facts.awaits : AWAITS_UNKNOWN, refer_to(comm),
                      name_of(call), .sequence = is_counted ? count_collective_call(comm) : 0};
    observed_call observed = enter_mpi_call(call);
    note_call_in_mpi(observed, what.kind, comm, what.sequence);
    if (profile_is_on && what.kind && !makes_request(call->function)) {
        profile_awaits_all(comm);
    }
    int error = pass_on(call->function, call->arguments);
    leave_call(observed);
    if (comm && !error) {
        note_results(call, facts, comm, what);
    }
    if (comm && facts.object == OBJECT_GROUP) {
        release_observed(comm);
    } else if (!error && frees_object(call->function)) {
        forget_object(facts.object, object);
    }
    return error;
}

static void note_setting(const mpi_call *call) {
    hccl_handle handle = as_handle(at(call, 1));
    observed_comm *comm;
    if (call->function == CALL_Comm_set_errhandler) {
        compare_error_handlers(handle, as_handle(at(call, 2)));
    } else if ((comm = find_observed(OBJECT_COMM, handle))) {
        rename_observed(comm, (const char *)at(call, 2));
        follow_renaming(handle);
    }
}

int run_in_mpi(const mpi_call *call) {
    mpi_function_id function = call->function;
    if (!the_interposer->observes) {
        return pass_on(function, call->arguments);
    }
    if (function == CALL_Abort) {
        report_failure();
        return pass_on(function, call->arguments);
    }
    if (function != CALL_Comm_set_name && function != CALL_Comm_set_errhandler) {
        return observe(call);
    }
    int error = pass_on(function, call->arguments);
    if (!error) {
        note_setting(call);
    }
    return error;
}
