/* MPI's functions that take requests, for ours beside MPI's own. mpi4py's methods come here too. */
#pragma once

#include "frontend/pmpi/entry.h"

call_handler handle_requests;
