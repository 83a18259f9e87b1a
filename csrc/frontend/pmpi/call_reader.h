/* Turns the arguments of a collective into a call of ours. */
#pragma once

#include "frontend/pmpi/parameters.h"
#include "frontend/pmpi/served_comms.h"

/* A call and all that it points to. It must not be moved. */
typedef struct {
    hccl_call call;
    cached_plan *plan;
    bool in_place;
    hccl_handle op;     /* A user's, or else the null one. */
    word op_for_mpi;    /* The same, in MPI's width. */
    hccl_reason reason; /* If it goes to MPI. */
    /* For each buffer: */
    const hccl_datatype *types[2], **held_types[2];
    int held_count[2];
    int64_t *tables[2];
} read_call;

typedef enum {
    RUNS_HERE,
    GOES_TO_MPI,       /* On all ranks. */
    HAS_BAD_ARGUMENTS, /* It goes to MPI on this rank alone, and MPI says what is wrong. */
    OWN_BLOCK_DIFFERS,
    CANNOT_BE_READ     /* For lack of memory. */
} verdict;

/* Whatever it returns, the call must be released. */
verdict read_collective(const served_comm *comm, const given_collective *given, read_call *call);
void release_call(read_call *call);
