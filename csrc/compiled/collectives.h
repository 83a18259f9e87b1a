/* Runs a collective of compiled code, or hands it to MPI and counts that. */
#pragma once

#include "door.h"

call_handler run_collective;
