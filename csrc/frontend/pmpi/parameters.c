#include "frontend/pmpi/parameters.h"

/* The places of the parameters, counted from 1. 0 stands for none. */
typedef struct {
    uint8_t address, counts, displacements, datatypes;
} buffer_places;

typedef struct {
    hccl_collective collective;
    buffer_places sent, received;
    uint8_t op, root;
    bool is_typed;
} parameter_places;

#define REDUCTION {1, 3, 0, 4}, {2, 3, 0, 4}, .op = 5
#define EVEN_TO_EVEN {1, 2, 0, 3}, {4, 5, 0, 6}, .op = 0
#define EVEN_TO_COUNTED {1, 2, 0, 3}, {4, 5, 6, 7}, .op = 0
#define COUNTED_TO_EVEN {1, 2, 3, 4}, {5, 6, 0, 7}, .op = 0
#define COUNTED_TO_COUNTED {1, 2, 3, 4}, {5, 6, 7, 8}, .op = 0

#define FORMS_IN_ALL (2 * FORM_COUNT)
#define OF(name) [CALL_##name / FORMS_IN_ALL]

static const parameter_places PLACES[] = {
    OF(Allreduce) = {HCCL_ALLREDUCE, REDUCTION},
    OF(Reduce) = {HCCL_REDUCE, REDUCTION, .root = 6},
    OF(Bcast) = {HCCL_BCAST, .received = {1, 2, 0, 3}, .root = 4},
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

static word at(const word *arguments, int place) { return place ? arguments[place - 1] : 0; }

static given_buffer buffer_at(const word *arguments, buffer_places places) {
    return (given_buffer){at(arguments, places.address), at(arguments, places.counts),
                          at(arguments, places.displacements), at(arguments, places.datatypes)};
}

void sort_parameters(mpi_function_id function, const word *arguments, given_collective *given) {
    const parameter_places *places = &PLACES[function / FORMS_IN_ALL];
    given->collective = places->collective;
    given->is_typed = places->is_typed;
    given->has_large_counts = function % FORMS_IN_ALL >= FORM_COUNT;
    given->has_large_displacements =
        given->has_large_counts || (places->is_typed && is_neighborhood(places->collective));
    given->buffers[0] = buffer_at(arguments, places->sent);
    given->buffers[1] = buffer_at(arguments, places->received);
    given->op = as_handle(at(arguments, places->op));
    given->root = at(arguments, places->root);
}
