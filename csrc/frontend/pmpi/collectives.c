#include "frontend/pmpi/collectives.h"

#include <string.h>

#include "call/dispatcher.h"
#include "frontend/pmpi/errors.h"
#include "frontend/pmpi/served_comms.h"
#include "mpi/pmpi.h"
#include "to_python/callbacks.h"

_Static_assert((int)BLOCKING == BLOCKING_FORM && (int)PERSISTENT == PERSISTENT_FORM,
               "in one order");

/* ---- Where each function has its parameters, counted from 1. 0 stands for none. ---- */

typedef struct {
    uint8_t address, counts, displacements, datatypes;
} buffer_places;

typedef struct {
    hccl_collective collective;
    buffer_places buffers[2];
    uint8_t op, root;
    bool is_typed;
} parameter_places;

#define REDUCTION {{1, 3, 0, 4}, {2, 3, 0, 4}}, .op = 5
#define EVEN_TO_EVEN {{1, 2, 0, 3}, {4, 5, 0, 6}}, .op = 0
#define EVEN_TO_COUNTED {{1, 2, 0, 3}, {4, 5, 6, 7}}, .op = 0
#define COUNTED_TO_EVEN {{1, 2, 3, 4}, {5, 6, 0, 7}}, .op = 0
#define COUNTED_TO_COUNTED {{1, 2, 3, 4}, {5, 6, 7, 8}}, .op = 0

#define FORMS_IN_ALL (2 * FORM_COUNT)
#define OF(name) [CALL_##name / FORMS_IN_ALL]

static const parameter_places PLACES[] = {
    OF(Allreduce) = {HCCL_ALLREDUCE, REDUCTION},
    OF(Reduce) = {HCCL_REDUCE, REDUCTION, .root = 6},
    OF(Bcast) = {HCCL_BCAST, {[RECEIVED] = {1, 2, 0, 3}}, .root = 4},
    OF(Scatter) = {HCCL_SCATTER, EVEN_TO_EVEN, .root = 7},
    OF(Scatterv) = {HCCL_SCATTERV, COUNTED_TO_EVEN, .root = 8},
    OF(Gather) = {HCCL_GATHER, EVEN_TO_EVEN, .root = 7},
    OF(Gatherv) = {HCCL_GATHERV, EVEN_TO_COUNTED, .root = 8},
    OF(Allgather) = {HCCL_ALLGATHER, EVEN_TO_EVEN},
    OF(Allgatherv) = {HCCL_ALLGATHERV, EVEN_TO_COUNTED},
    OF(Reduce_scatter_block) = {HCCL_REDUCE_SCATTER_BLOCK, REDUCTION},
    OF(Reduce_scatter) = {HCCL_REDUCE_SCATTER, REDUCTION},
    OF(Alltoall) = {HCCL_ALLTOALL, EVEN_TO_EVEN},
    OF(Alltoallv) = {HCCL_ALLTOALLV, COUNTED_TO_COUNTED},
    OF(Alltoallw) = {HCCL_ALLTOALLV, COUNTED_TO_COUNTED, .is_typed = true},
    OF(Scan) = {HCCL_SCAN, REDUCTION},
    OF(Exscan) = {HCCL_EXSCAN, REDUCTION},
    OF(Neighbor_allgather) = {HCCL_NEIGHBOR_ALLGATHER, EVEN_TO_EVEN},
    OF(Neighbor_allgatherv) = {HCCL_NEIGHBOR_ALLGATHERV, EVEN_TO_COUNTED},
    OF(Neighbor_alltoall) = {HCCL_NEIGHBOR_ALLTOALL, EVEN_TO_EVEN},
    OF(Neighbor_alltoallv) = {HCCL_NEIGHBOR_ALLTOALLV, COUNTED_TO_COUNTED},
    OF(Neighbor_alltoallw) = {HCCL_NEIGHBOR_ALLTOALLV, COUNTED_TO_COUNTED, .is_typed = true},
    OF(Barrier) = {.collective = HCCL_BARRIER},
};

static word at(const mpi_call *call, int place) { return place ? call->arguments[place - 1] : 0; }

static call_mode mode_of(mpi_function_id function) { return function % FORM_COUNT; }

static bool has_large_counts(const mpi_call *call) {
    return call->function % FORMS_IN_ALL >= FORM_COUNT;
}

/* The communicator ends the blocking form, and the request the others. */
static hccl_handle comm_in(const mpi_call *call) {
    return as_handle(at(call, ARITIES[call->function - mode_of(call->function)]));
}

/* ---- Reading buffers ---- */

typedef struct {
    given_call given;
    const mpi_call *call;
    const parameter_places *places;
    bool has_large_counts;
    int rank;
    word *with_own_lists; /* Arguments whose lists are to be replaced by copies, or NULL. */
} compiled_call;

static int64_t number_in(word array, int index, bool is_large) {
    return is_large ? ((int64_t *)array)[index] : ((int *)array)[index];
}

/* The null datatype passes for bytes, as long as there are none. */
static const hccl_datatype *read_datatype(hccl_handle handle, held_resources *held) {
    return handle && handle != hccl_constants.null_datatype ? hold_datatype(held, handle)
                                                            : &PLAIN_BYTE;
}

static bool has_type(const call_buffer *buffer, const hccl_datatype *type, int64_t count) {
    return type && (type != &PLAIN_BYTE || !count ||
                    refuse(HCCL_BAD_DATATYPE, "%s has the null datatype", buffer->name));
}

static bool copy_list(const compiled_call *it, int place, size_t bytes, held_resources *held) {
    void *copy = place ? hold_memory(held, bytes) : NULL;
    if (copy) {
        it->with_own_lists[place - 1] = (word)memcpy(copy, (void *)at(it->call, place), bytes);
    }
    return copy || !place;
}

static bool read_counted_blocks(const compiled_call *it, const buffer_form *form,
                                call_buffer *buffer, held_resources *held) {
    buffer_places places = it->places->buffers[form->side];
    word counts = at(it->call, places.counts), displacements = at(it->call, places.displacements);
    void *datatypes = (void *)at(it->call, places.datatypes);
    bool is_typed = form->role == TYPED_BLOCKS, lie_in_a_row = !places.displacements;
    bool has_large_displacements = it->has_large_counts || (is_typed && form->neighbors);
    if (!counts || !(displacements || lie_in_a_row) || (is_typed && !datatypes)) {
        return refuse(HCCL_BAD_VALUE, "%s has a null pointer in place of a list", buffer->name);
    }
    const hccl_datatype *type = buffer->type;
    bool fits = make_tables(buffer, held);
    int64_t next = 0;
    for (int i = 0; fits && i < form->block_count; i++) {
        bool is_absent = form->neighbors && form->neighbors[i] < 0;
        int64_t count = is_absent ? 0 : number_in(counts, i, it->has_large_counts);
        int64_t displacement =
            lie_in_a_row ? next : number_in(displacements, i, has_large_displacements);
        if (is_typed && count && read_handle(datatypes, i) != type->handle) {
            type = read_datatype(read_handle(datatypes, i), held);
        }
        fits = has_type(buffer, type, count) &&
               lay_out_block(buffer, i, type, count, displacement, is_typed ? 1 : type->extent);
        next += fits ? count : 0;
    }
    size_t ints = form->block_count * sizeof(int);
    return fits && (!it->with_own_lists ||
                    (copy_list(it, places.counts, ints << it->has_large_counts, held) &&
                     copy_list(it, places.displacements, ints << has_large_displacements, held) &&
                     copy_list(it, is_typed * places.datatypes,
                               form->block_count * mpi.handle_bytes, held)));
}

static bool read_buffer(given_call *given, const buffer_form *form, call_buffer *buffer,
                        held_resources *held) {
    const compiled_call *it = (compiled_call *)given;
    buffer_places places = it->places->buffers[form->side];
    char *address = (char *)at(it->call, places.address);
    if ((word)address == hccl_constants.in_place) {
        return refuse(HCCL_BAD_BUFFER, "%s is MPI_IN_PLACE, expected a buffer on this rank",
                      buffer->name);
    }
    const hccl_datatype *type =
        form->role == TYPED_BLOCKS ? &PLAIN_BYTE
                                   : read_datatype(as_handle(at(it->call, places.datatypes)), held);
    if (!type) {
        return false;
    }
    buffer->memory = (user_memory){.address = address, .owner = address};
    begin_buffer(buffer, type, form->block_count);
    if (form->role >= COUNTED_BLOCKS) {
        return read_counted_blocks(it, form, buffer, held);
    }
    word counts = at(it->call, places.counts);
    int64_t count = given->collective == HCCL_REDUCE_SCATTER
                        ? number_in(counts, it->rank, it->has_large_counts)
                    : it->has_large_counts ? (int64_t)counts
                                           : (int)counts;
    return has_type(buffer, type, count) && lay_out_evenly(buffer, 0, count);
}

/* ---- Calls ---- */

static const parameter_places *places_in_call(const mpi_call *call) {
    return &PLACES[call->function / FORMS_IN_ALL];
}

static compiled_call read_call(const request *made, const mpi_call *call) {
    const parameter_places *places = places_in_call(call);
    word omissible = at(call, places->buffers[omissible_buffer(places->collective)].address);
    given_call given = {places->collective,
                        places->is_typed,
                        omissible == hccl_constants.in_place,
                        (int)at(call, places->root),
                        .op = as_handle(at(call, places->op)),
                        .comm = comm_in(call),
                        .read_buffer = read_buffer};
    return (compiled_call){given, call, places, has_large_counts(call), made->comm->settings->rank,
                           NULL};
}

static bool prepare(request *made, const mpi_call *call) {
    const parameter_places *places = places_in_call(call);
    call_key key = {.words = {at(call, places->root) << 32 | call->function << 4,
                              as_handle(at(call, places->op))}};
    for (int side = SENT; side <= RECEIVED; side++) {
        buffer_places buffer = places->buffers[side];
        word address = at(call, buffer.address), counts = at(call, buffer.counts);
        key.addresses[side] = (char *)address;
        key.words[0] |= (!address + 2 * (address == hccl_constants.in_place)) << 2 * side;
        key.words[2 + side] = has_large_counts(call) ? counts : (word)(int)counts;
        key.words[4 + side] = as_handle(at(call, buffer.datatypes));
    }
    if (recall_call(made->comm, &key, &made->call, &made->held)) {
        return true;
    }
    compiled_call it = read_call(made, call);
    return prepare_request(made, &it.given, &key, ask_from_compiled_code);
}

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
        return pass_on(call->function, call->arguments);
    }
    int arity = ARITIES[call->function];
    restartable_call *kept = hold_memory(&it->held, sizeof *kept + arity * sizeof(word));
    if (!kept) {
        return report_refusal(call, it->comm);
    }
    *kept = (restartable_call){.function = call->function - PERSISTENT + NONBLOCKING};
    compiled_call read = read_call(it, call); /* The checker holds its lists, datatypes and op. */
    read.with_own_lists = memcpy(kept->arguments, call->arguments, arity * sizeof(word));
    if (!check_call(it->comm, &read.given, &it->call.arguments, &(checked_call){0}, &it->held) ||
        !keep_datatypes_in_mpi(&it->held)) {
        return report_refusal(call, it->comm);
    }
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

int run_collective(const mpi_call *call) {
    communicator *comm = find_served(comm_in(call));
    if (!comm) {
        count_hand_over(NULL, HCCL_UNKNOWN_COMM);
        return pass_on(call->function, call->arguments);
    }
    call_mode mode = mode_of(call->function);
    request on_stack, *it = mode == BLOCKING ? &on_stack : new_request(comm, false);
    if (!it) {
        return report_refusal(call, comm);
    }
    if (mode == BLOCKING) {
        begin_blocking_request(it, comm, false);
    }
    it->reason = reason_for_all(comm, mode, places_in_call(call)->is_typed);
    bool succeeded =
        (it->reason || prepare(it, call)) && dispatch(it, mode, ask_from_compiled_code);
    if (succeeded && !it->reason && mode != BLOCKING) {
        write_handle((void *)at(call, ARITIES[call->function]), 0, it->handle);
    }
    int error = !succeeded ? report_refusal(call, comm) : it->reason ? hand_over(it, call) : 0;
    mode == BLOCKING ? end_blocking_request(it) : release_request(it);
    return error;
}

int hand_over_for_fortran(mpi_function_id function, const word *arguments) {
    count_hand_over(find_served(comm_in(&(mpi_call){function, arguments})), HCCL_FORTRAN_REQUEST);
    return pass_on(function, arguments);
}
