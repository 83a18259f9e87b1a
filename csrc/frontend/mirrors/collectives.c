#include "frontend/mirrors/collectives.h"

#include <stdlib.h>

#include "frontend/mirrors/requests.h"
#include "frontend/pmpi/parameters.h"

static bool is_reduce_scatter(hccl_collective collective) {
    return collective == HCCL_REDUCE_SCATTER || collective == HCCL_REDUCE_SCATTER_BLOCK;
}

/* On an intercommunicator there is a block for each remote rank, and the root has none itself. */
static void choose_forms_between_groups(hccl_comm_settings settings, const given_call *given,
                                        buffer_form forms[2]) {
    bool is_root = given->root < 0;
    settings.rank = is_root ? given->root : -1;
    if (!is_reduce_scatter(given->collective)) {
        PMPI(Comm_remote_size, given->comm, &settings.size);
    }
    choose_forms(&(communicator){.settings = &settings}, given, forms);
    for (int side = SENT; is_root && side <= RECEIVED; side++) {
        if (given->root == mpi.proc_null || side == omissible_buffer(given->collective)) {
            forms[side].role = UNUSED;
        }
    }
}

/* We may know nothing of the communicator, so MPI is asked. */
static bool find_forms(const given_call *given, int *rank, buffer_form forms[2],
                       held_resources *held) {
    hccl_comm_settings settings = {0};
    communicator comm = {.settings = &settings};
    int is_inter;
    if (given->comm == mpi.null_comm || PMPI(Comm_test_inter, given->comm, &is_inter) ||
        PMPI(Comm_rank, given->comm, rank) || PMPI(Comm_size, given->comm, &settings.size)) {
        return false;
    }
    settings.rank = *rank;
    if (is_neighborhood(given->collective) &&
        !(find_neighborhood(&comm, given->comm) && hold(held, free, comm.neighborhood))) {
        return false;
    }
    is_inter ? choose_forms_between_groups(settings, given, forms)
             : (void)choose_forms(&comm, given, forms);
    return true;
}

/* The output is fetched too, since MPI may leave some of it as it is. MPI itself will refuse what
   cannot be read here. */
static bool replace_buffers(mirrored_call *it, const mpi_call *call) {
    given_call given = read_given_call(call);
    buffer_form forms[2];
    int rank;
    if (!find_forms(&given, &rank, forms, &it->held)) {
        return true;
    }
    it->stores = forms[RECEIVED].is_written;
    for (int side = SENT; side <= RECEIVED; side++) {
        call_buffer buffer = {.name = "buf"};
        if (!forms[side].role ||
            !read_compiled_buffer(call, rank, &forms[side], &buffer, &it->held)) {
            continue;
        }
        if (!add_streams_of(it, &buffer) ||
            (buffer.memory.device && !open_mirror(&it->mirrors[side], &buffer, false))) {
            return false;
        }
        if (buffer.memory.device) {
            it->arguments[place_of_buffer(call, side) - 1] = (word)it->mirrors[side].base;
        }
    }
    return true;
}

/* Only its datatype says where a buffer at MPI_BOTTOM lies. */
static bool may_be_on_device(const mpi_call *call, int side) {
    int place = place_of_buffer(call, side);
    return place && at(call, place) != hccl_constants.in_place &&
           (!at(call, place) || device_of_buffer_at(at(call, place)));
}

static int handle_collective(mpi_function_id function, const word *given) {
    const mpi_call call = {function, given};
    if (goes_straight_to_mpi() ||
        !(may_be_on_device(&call, SENT) || may_be_on_device(&call, RECEIVED))) {
        return call_mpi(function, given);
    }
    mirrored_call *it = new_mirrored_call(&call, comm_in(&call));
    if (it) {
        it->is_persistent = mode_of(function) == PERSISTENT;
        /* Open MPI's Fortran bindings hang their arrays of datatypes on the request. */
        it->has_no_proxy = is_typed_call(&call) && !from_python.arguments.count;
    }
    if (!it || !replace_buffers(it, &call)) {
        end_job_for_device_failure(function);
    }
    return run_mirrored(it, (call_form)mode_of(function), false);
}

void take_collectives(void) {
    for (mpi_function_id function = 0; function < CALL_Barrier; function++) {
        the_interposer->divert(function, handle_collective);
    }
}
