/* Runs a collective of compiled code, or hands it to MPI and counts that. */
#pragma once

#include "frontend/pmpi/door.h"

call_handler run_collective;
int hand_over_for_fortran(mpi_function_id function, const word *arguments);
