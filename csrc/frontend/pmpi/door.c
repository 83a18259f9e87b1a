#include "frontend/pmpi/door.h"

#include "frontend/pmpi/collectives.h"
#include "frontend/pmpi/constructors.h"
#include "frontend/pmpi/services.h"
#include "frontend/pmpi/waits.h"

_Static_assert(sizeof door.kernel_ops == HCCL_OP_COUNT * sizeof(hccl_handle), "one for each op");

hccl_door_facts door;
interposer *door_interposer;
_Thread_local int calls_mpi_itself;

static int handle(mpi_function_id function, const word *arguments) {
    if (concerns_requests(function)) {
        return handle_requests(function, arguments);
    }
    if (function == CALL_Comm_set_errhandler) {
        return pass_on(function, arguments);
    }
    if (frees_comm(function)) {
        return free_comm(function, arguments);
    }
    /* Libraries end MPI after Python has ended. We count on all ranks doing so alike. */
    if (calls_mpi_itself || !Py_IsInitialized() || hccl_has_finalized()) {
        return pass_on(function, arguments);
    }
    return (is_collective(function) ? run_collective : construct_comm)(function, arguments);
}

void hccl_open_door(uintptr_t interposer, uintptr_t services, const hccl_door_facts *facts) {
    door = *facts;
    set_services((PyObject *)services);
    door_interposer = (void *)interposer;
    door_interposer->handle = handle;
    door_interposer->hand_over = hand_over_for_fortran;
}
