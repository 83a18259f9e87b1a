#include "frontend/pmpi/entry.h"

#include <string.h>

#include "call/ops.h"
#include "engine/finalize.h"
#include "frontend/pmpi/calls_in_mpi.h"
#include "frontend/pmpi/collectives.h"
#include "frontend/pmpi/messages.h"
#include "frontend/pmpi/served_comms.h"
#include "frontend/pmpi/usual_calls.h"
#include "frontend/pmpi/waits.h"
#include "mpi/datatype.h"
#include "mpi/pmpi.h"

_Thread_local python_context from_python;
interposer *the_interposer;

word mpi4py_bounds[2];
static bool serves_communicators;

#define FUNCTION(name, arity) #name,
const char *const FUNCTION_NAMES[FUNCTION_COUNT] = {ALL_FUNCTIONS};
#undef FUNCTION

mpi_function_id function_named(const char *name) {
    mpi_function_id function = 0;
    while (strcmp(FUNCTION_NAMES[function], name)) {
        function++;
    }
    return function;
}

static int create_struct(mpi_function_id function, const word *arguments) {
    int error = pass_on(function, arguments);
    if (!error) {
        bool is_large = function == CALL_Type_create_struct_c;
        hccl_struct_arguments given = {is_large ? (int64_t)arguments[0] : (int)arguments[0],
                                       (void *)arguments[1], (void *)arguments[2],
                                       (void *)arguments[3], is_large};
        hccl_note_new_struct(read_handle((void *)arguments[4], 0), &given);
    }
    return error;
}

static int handle(mpi_function_id function, const word *arguments) {
    if (concerns_messages(function)) {
        return the_interposer->next[function] ? handle_message(function, arguments)
                                              : pass_on(function, arguments);
    }
    if (concerns_requests(function)) {
        return handle_requests(function, arguments);
    }
    mpi_call call = {function, arguments};
    if (frees_comm(function)) {
        return free_comm(&call);
    }
    if (from_python.calls_for_mpi || !serves_communicators || is_only_observed(function)) {
        int depth = from_python.calls_for_mpi;
        from_python.calls_for_mpi = 0; /* An attribute's callback makes calls for the program. */
        int error = run_in_mpi(&call);
        from_python.calls_for_mpi = depth;
        return error;
    }
    return is_collective(function)                ? run_collective(&call)
           : function == CALL_Comm_set_errhandler ? set_error_handler(&call)
                                                  : construct_comm(&call);
}

static void stop_observing(void) { the_interposer->observes = false; }

bool hccl_observe_calls(bool observes) {
    static bool has_begun;
    if (observes && !has_begun) {
        has_begun = true;
        after_last_barrier(stop_observing);
    }
    return atomic_exchange(&the_interposer->observes, observes);
}

void hccl_take_mpi_calls(uintptr_t interposer, bool takes_collectives, const uintptr_t bounds[2]) {
    the_interposer = (void *)interposer;
    watched_handles = &the_interposer->request_count;
    mpi4py_bounds[0] = bounds[0];
    mpi4py_bounds[1] = bounds[1];
    set_all_handlers(the_interposer, handle);
    set_usual_handlers(the_interposer);
    the_interposer->handlers[CALL_Type_create_struct] = create_struct;
    the_interposer->handlers[CALL_Type_create_struct_c] = create_struct;
    if (takes_collectives) {
        serves_communicators = true;
        the_interposer->hand_over = hand_over_for_fortran;
    }
}
