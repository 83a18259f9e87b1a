/* Sorts the arguments of MPI's collectives by what they mean. */
#pragma once

#include "door.h"

typedef struct {
    /* Each of the last three is a value or an array, as the buffer's role says. */
    word address, counts, displacements, datatypes;
} given_buffer;

typedef struct {
    hccl_collective collective;
    call_form form;
    bool is_typed; /* Each block has a datatype. */
    bool has_large_counts, has_large_displacements;
    given_buffer buffers[2];
    hccl_handle op, comm;
    int root;
    word request; /* Its address, unless the call is blocking. */
} given_collective;

void sort_parameters(mpi_function_id function, const word *arguments, given_collective *given);
