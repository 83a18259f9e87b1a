/* Reads mpi4py's arguments. It never raises: whatever is unusual or wrong is declined, and
   hccl_mpi/arguments then takes it with full checks. Needs the GIL. */
#pragma once

#include "call/call_form.h"
#include "frontend/python/entry.h"
#include "frontend/python/held.h"

typedef struct {
    hccl_collective collective;
    bool is_typed;                     /* Each block has a datatype, as in Alltoallw. */
    PyObject *values[PARAMETER_COUNT]; /* NULL for what was left out. */
} given_call;

/* Whatever these return, `held` must be released. With a buffer on a device the arguments are
   `handed_over`, and hold only a signature. */
bool read_arguments(const hccl_comm_settings *settings, const given_call *given,
                    hccl_arguments *arguments, bool *in_place, held_resources *held);
bool read_neighbor_arguments(const hccl_neighborhood *neighborhood, const given_call *given,
                             hccl_arguments *arguments, held_resources *held);
bool read_batch_arguments(const hccl_comm_settings *settings, hccl_collective name, PyObject *sends,
                          PyObject *receives, hccl_arguments *arguments, held_resources *held);
