/* Calls that MPI runs as they are, and that can block: collectives that are handed over,
   constructors, and those of windows and files. They are only observed. */
#pragma once

#include "frontend/pmpi/entry.h"

int run_in_mpi(const mpi_call *call);
