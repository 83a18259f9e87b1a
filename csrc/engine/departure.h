/* How a process leaves a job that has no mpirun, such as one of torchrun's.

   MPI_Finalize would wait for good for a rank that is gone, and would hold back the status of one
   that has failed. So only our own part of it runs, at exit and for a limited time. A rank that
   leaves without it says farewell to all others, which then do not wait for it either. */
#pragma once

#include "mpi/library.h"

/* `comm` has the whole job, and is used for nothing else. A rank that has succeeded waits
   `seconds` for the others to end, or `longest_seconds` if the job is being profiled. */
void hccl_depart_at_exit(hccl_handle comm, int rank, int size, double seconds,
                         double longest_seconds);
/* Makes it wait `longest_seconds`, since peers may yet fetch a message from its memory. */
void hccl_stay_for_receivers(void);
/* For a process that is about to call _exit. It may do that itself. */
void hccl_depart(int status);
bool hccl_has_said_farewell(int rank);
