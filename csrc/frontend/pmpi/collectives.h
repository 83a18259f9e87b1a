/* Translates the collectives of compiled code. */
#pragma once

#include "frontend/pmpi/entry.h"

int run_collective(const mpi_call *call);
call_handler hand_over_for_fortran;
