/* Reads the parameters of MPI's collectives for the checker. */
#pragma once

#include "call/dispatcher.h"
#include "frontend/pmpi/entry.h"
#include "mpi/pmpi.h"

_Static_assert((int)BLOCKING == BLOCKING_FORM && (int)PERSISTENT == PERSISTENT_FORM,
               "in one order");

/* Places count from 1, and 0 stands for none. */
static inline word at(const mpi_call *call, int place) {
    return place ? call->arguments[place - 1] : 0;
}

static inline call_mode mode_of(mpi_function_id function) { return function % FORM_COUNT; }

/* The communicator ends the blocking form, and the request the others. */
static inline hccl_handle comm_in(const mpi_call *call) {
    return as_handle(at(call, ARITIES[call->function - mode_of(call->function)]));
}

bool is_typed_call(const mpi_call *call);
int place_of_buffer(const mpi_call *call, int side);
given_call read_given_call(const mpi_call *call);
bool read_compiled_buffer(const mpi_call *call, int rank, const buffer_form *form,
                          call_buffer *buffer, held_resources *held);
bool prepare_compiled_call(request *made, const mpi_call *call);
/* Copies the arguments for later use. The request holds their lists, datatypes and op. */
bool hold_arguments(request *made, const mpi_call *call, word *arguments);
