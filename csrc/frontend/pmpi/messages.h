/* The program's own sends, receives and probes. MPI matches and carries them. A blocking one runs
   as a nonblocking one and tests, so that its wait can answer other ranks and end with an error. */
#pragma once

#include "frontend/pmpi/entry.h"

int handle_message(const mpi_call *call);
