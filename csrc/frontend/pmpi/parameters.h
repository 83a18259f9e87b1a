/* Sorts the arguments of MPI's collectives by what they mean. */
#pragma once

#include "frontend/pmpi/door.h"

typedef struct {
    /* Each of the last three is a value or an array, as the buffer's role says. */
    word address, counts, displacements, datatypes;
} given_buffer;

typedef struct {
    hccl_collective collective;
    bool is_typed; /* Each block has a datatype. */
    bool has_large_counts, has_large_displacements;
    given_buffer buffers[2];
    hccl_handle op;
    int root;
} given_collective;

static inline call_form form_of(mpi_function_id function) { return function % FORM_COUNT; }

/* The communicator ends the blocking form, and the request the others. */
static inline hccl_handle comm_among(mpi_function_id function, const word *arguments) {
    return as_handle(arguments[ARITIES[function - form_of(function)] - 1]);
}

void sort_parameters(mpi_function_id function, const word *arguments, given_collective *given);
