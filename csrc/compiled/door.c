#include "door.h"

#include "collectives.h"
#include "constructors.h"
#include "services.h"
#include "waits.h"

_Static_assert(sizeof door.kernel_ops == HCCL_OP_COUNT * sizeof(hccl_handle), "one for each op");

hccl_door_facts door;
interposer *door_interposer;
_Thread_local int calls_mpi_itself;

static int handle(mpi_function_id function, const word *arguments) {
    if (function >= CALL_Wait && function <= CALL_Op_free) {
        return handle_requests(function, arguments);
    }
    if (function >= CALL_Comm_free) {
        return free_comm(function, arguments);
    }
    /* Libraries end MPI after Python has ended, on all ranks alike. */
    if (calls_mpi_itself || !Py_IsInitialized() || hccl_has_finalized()) {
        return pass_on(function, arguments);
    }
    return (function < CALL_Wait ? run_collective : construct_comm)(function, arguments);
}

void hccl_open_door(uintptr_t interposer, uintptr_t services, const hccl_door_facts *facts) {
    door = *facts;
    set_services((PyObject *)services);
    door_interposer = (void *)interposer;
    door_interposer->handle = handle;
}
