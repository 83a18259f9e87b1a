/* The calls that make and free communicators. MPI runs them, and the door keeps up. */
#pragma once

#include "frontend/pmpi/door.h"

call_handler construct_comm, free_comm;
