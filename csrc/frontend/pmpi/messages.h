/* The program's own sends, receives and probes. MPI matches and carries them. A blocking one runs
   as a nonblocking one and tests, so that its wait can answer other ranks and end with an error. */
#pragma once

#include "frontend/pmpi/entry.h"

/* The first arguments of MPI_Send, of MPI_Recv and of all their kin. */
enum { BUFFER, COUNT, DATATYPE, PEER, TAG, ENVELOPE_WORDS };

static inline bool has_large_count(mpi_function_id function) {
    return function < CALL_Probe && (function - CALL_Send) % 2;
}

static inline bool is_receive(mpi_function_id function) {
    return (function - CALL_Send) % (CALL_Isend - CALL_Send) >= CALL_Recv - CALL_Send;
}

static inline int64_t count_in(mpi_function_id function, const word *half) {
    return has_large_count(function) ? (int64_t)half[COUNT] : (int)half[COUNT];
}

call_handler handle_message;

/* For a Send, Recv or Sendrecv that has been entered and begun. A request is NULL if that half is
   done. With the send's `error`, the receive is given up. */
int finish_transfer(const mpi_call *call, const hccl_handle *sending, const hccl_handle *receiving,
                    int error);
