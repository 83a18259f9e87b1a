/* A loop makes the same call with the same arguments again and again. Those of a blocking call on
   predefined datatypes are not read a second time, which saves an eighth of a small call. */
#pragma once

#include "frontend/pmpi/call_reader.h"

/* Fills in the call, if it was made lately. */
bool recall_call(mpi_function_id function, const word *arguments, const served_comm *comm,
                 hccl_call *call);
/* Keeps the call if it can be repeated. */
void remember_read_call(mpi_function_id function, const word *arguments, served_comm *comm,
                        const read_call *call);
