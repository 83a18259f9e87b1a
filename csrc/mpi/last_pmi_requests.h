/* Stands in for the launcher of an MPI that hccl_mpi/torch/pmi.py has started. MPICH still talks to
   that in MPI_Finalize, in MPI_Abort and at exit, when no thread of Python's can answer. */
#pragma once

#include <stdbool.h>

/* Starts a thread that answers on this socket for good. */
bool hccl_answer_last_pmi_requests(int connection);
