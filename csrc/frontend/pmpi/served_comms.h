/* The communicators whose collectives we take, by MPI's handle. MPI makes and frees them, and this
   keeps up. */
#pragma once

#include "call/python_callbacks.h"
#include "frontend/pmpi/entry.h"

/* NULL for a handle that is left to MPI. */
communicator *find_served(hccl_handle handle);
/* If its family serves compiled code, the calls on that handle run on it from now on. */
void serve(communicator *comm, hccl_handle handle);

/* As `derive_communicator`, and serves the child. With `is_pending` MPI is still making it. */
bool follow_constructor(communicator *parent, constructor_kind kind, hccl_handle parents_handle,
                        hccl_handle handle, bool is_pending, python_access *ask,
                        communicator **child);

/* After MPI_Comm_set_name, for the trace. */
void follow_renaming(hccl_handle handle);

int construct_comm(const mpi_call *call);
int free_comm(const mpi_call *call);
int set_error_handler(const mpi_call *call);
