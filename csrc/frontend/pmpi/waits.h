/* The calls that take requests, ours beside MPI's own. */
#pragma once

#include "frontend/pmpi/door.h"

call_handler handle_requests;
