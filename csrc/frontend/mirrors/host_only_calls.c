#include "frontend/mirrors/host_only_calls.h"

#include "frontend/mirrors/mirrored_call.h"
#include "frontend/pmpi/parameters.h"

enum { MOST_BUFFERS = 3 };

#define PLACES(name, arity, ...) [CALL_##name] = {__VA_ARGS__},
#define COLLECTIVE_ACCESS(name, place)                    \
    WITH_LARGE_COUNTS(PLACES, File_##name, 0, place) \
    WITH_LARGE_COUNTS(PLACES, File_##name##_begin, 0, place)

/* Where each function has its buffers, from 1. */
static const uint8_t BUFFER_PLACES[FUNCTION_COUNT][MOST_BUFFERS] = {
    HOST_ONLY_CALLS(PLACES) WITH_LARGE_COUNTS(PLACES, Win_create, 0, 1)
    COLLECTIVE_ACCESS(read_all, 2) COLLECTIVE_ACCESS(write_all, 2)
    COLLECTIVE_ACCESS(read_at_all, 3) COLLECTIVE_ACCESS(write_at_all, 3)
    COLLECTIVE_ACCESS(read_ordered, 2) COLLECTIVE_ACCESS(write_ordered, 2)};

static int check_buffers(mpi_function_id function, const word *given) {
    for (int i = 0; i < MOST_BUFFERS; i++) {
        if (is_only_on_device((void *)at(&(mpi_call){function, given}, BUFFER_PLACES[function][i]))) {
            refuse(HCCL_BAD_BUFFER,
                   "MPI_%s got a GPU buffer, expected host memory, since this MPI is not "
                   "CUDA-aware. If it is, set HCCL_MPI_CUDA_AWARE=1",
                   FUNCTION_NAMES[function]);
            return report_refusal_on(mpi.comm_self);
        }
    }
    return call_mpi(function, given);
}

void take_host_only_calls(void) {
    for (mpi_function_id function = 0; function < FUNCTION_COUNT; function++) {
        if (*BUFFER_PLACES[function]) {
            the_interposer->divert(function, check_buffers);
        }
    }
}
