/* What MPI's header would say of calls and their errors. hccl_mpi/runtime/mpi_loader.py fills it
   in. */
#pragma once

#include "kernels/reduce.h"
#include "mpi/library.h"

/* Why a call is refused. Each kind has a class of MPI's and one of Python's. */
typedef enum {
    HCCL_BAD_VALUE,
    HCCL_BAD_COUNT,
    HCCL_BAD_ROOT,
    HCCL_BAD_RANK,
    HCCL_BAD_DATATYPE,
    HCCL_BAD_TOPOLOGY,
    HCCL_BAD_REQUEST,
    HCCL_BAD_BUFFER,
    HCCL_BAD_OP,
    HCCL_BAD_TYPE,
    HCCL_BAD_TYPE_CODE,
    HCCL_NOT_ON_HOST,
    HCCL_OWN_MISMATCH,
    HCCL_NO_MEMORY,
    HCCL_CALL_FAILED
} hccl_error_kind;

typedef struct {
    uintptr_t in_place;
    hccl_handle null_request, null_datatype, null_op, errors_return, errors_are_fatal;
    hccl_handle kernel_ops[16], ops_that_do_not_reduce[3];
    int undefined, cartesian, graph, distributed_graph;
    int error_classes[16], error_in_status, error_pending;
    int status_bytes, status_error_offset;
    char empty_status[64];
    bool threads_may_call_mpi;
    bool tests_use_right_handler; /* See csrc/frontend/pmpi/error_handlers.h. */
    bool locks_in_ops;            /* MPI holds its global lock while an op runs. */
    /* Intel MPI 2021 matches them as they start, and its Gather_init gives wrong data. */
    bool has_faulty_persistent_calls;
    uint8_t structured_element;
    char element_names[32][16], op_names[16][8], collective_names[32][24];
} hccl_mpi_constants;

extern hccl_mpi_constants hccl_constants;
