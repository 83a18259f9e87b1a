#include "frontend/pmpi/constructors.h"

#include "frontend/pmpi/served_comms.h"

static _Thread_local int frees_through_door;

/* After PMPI_Comm_free the handle may come back as that of other ranks. */
static void notice_freeing(hccl_handle handle) {
    served_comm *comm = frees_through_door ? NULL : find_served(handle);
    if (comm) {
        stop_serving(comm);
    }
}

int construct_comm(mpi_function_id function, const word *arguments) {
    served_comm *parent = find_served(as_handle(arguments[0]));
    int error = pass_on(function, arguments);
    if (error || !parent) {
        return error;
    }
    bool has_request = function == CALL_Comm_idup || function == CALL_Comm_idup_with_info;
    hccl_handle child = read_handle(arguments[ARITIES[function] - 1 - has_request], 0);
    const char *service = duplicates_comm(function)            ? "duplicate"
                          : function == CALL_Comm_create_group ? "subset_by_tag"
                                                               : "subset";
    int tag = function == CALL_Comm_create_group ? (int)arguments[2] : 0;
    answer made = ask(service, parent->session, child, tag);
    if (!has_request && find_served(child)) {
        static _Thread_local int keyval;
        hccl_when_freed(child, &keyval, notice_freeing);
    }
    return made.error ? report_answer(parent, made) : 0;
}

/* An attribute's callback may still make calls on it, so it is served to the end. */
int free_comm(mpi_function_id function, const word *arguments) {
    served_comm *comm = arguments[0] ? find_served(read_handle(arguments[0], 0)) : NULL;
    if (!comm) {
        return pass_on(function, arguments);
    }
    comm->owners++;
    frees_through_door++;
    int error = pass_on(function, arguments);
    frees_through_door--;
    if (!error) {
        stop_serving(comm);
    }
    release_served(comm);
    return error;
}
