#include "frontend/pmpi/parameters.h"

#include <string.h>

#include "to_python/callbacks.h"

/* ---- Where each function has its parameters ---- */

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

static bool has_large_counts(const mpi_call *call) {
    return call->function % FORMS_IN_ALL >= FORM_COUNT;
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

static bool read_blocks(given_call *given, const buffer_form *form, call_buffer *buffer,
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

static bool read_buffer(given_call *given, const buffer_form *form, call_buffer *buffer,
                        held_resources *held) {
    bool fits = read_blocks(given, form, buffer, held);
    if (fits) {
        find_device_of(buffer);
    }
    return fits;
}

/* ---- Reading calls ---- */

static const parameter_places *places_in_call(const mpi_call *call) {
    return &PLACES[call->function / FORMS_IN_ALL];
}

bool is_typed_call(const mpi_call *call) { return places_in_call(call)->is_typed; }

int place_of_buffer(const mpi_call *call, int side) {
    return places_in_call(call)->buffers[side].address;
}

given_call read_given_call(const mpi_call *call) {
    const parameter_places *places = places_in_call(call);
    word omissible = at(call, place_of_buffer(call, omissible_buffer(places->collective)));
    return (given_call){places->collective,
                        places->is_typed,
                        omissible == hccl_constants.in_place,
                        (int)at(call, places->root),
                        .op = as_handle(at(call, places->op)),
                        .comm = comm_in(call),
                        .read_buffer = read_buffer};
}

static compiled_call read_call(const mpi_call *call, int rank) {
    return (compiled_call){read_given_call(call),  call, places_in_call(call),
                           has_large_counts(call), rank, NULL};
}

bool read_compiled_buffer(const mpi_call *call, int rank, const buffer_form *form,
                          call_buffer *buffer, held_resources *held) {
    compiled_call it = read_call(call, rank);
    return read_buffer(&it.given, form, buffer, held);
}

bool prepare_compiled_call(request *made, const mpi_call *call) {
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
    bool is_on_host =
        !device_holding(key.addresses[SENT]) && !device_holding(key.addresses[RECEIVED]);
    if (is_on_host && recall_request(made, &key)) {
        return true;
    }
    compiled_call it = read_call(call, made->comm->settings->rank);
    return prepare_request(made, &it.given, &key, ask_from_compiled_code);
}

bool hold_arguments(request *made, const mpi_call *call, word *arguments) {
    compiled_call it = read_call(call, made->comm->settings->rank);
    it.with_own_lists = memcpy(arguments, call->arguments, ARITIES[call->function] * sizeof(word));
    return check_call(made->comm, &it.given, &made->call.arguments, &(checked_call){0},
                      &made->held) &&
           keep_datatypes_in_mpi(&made->held);
}
