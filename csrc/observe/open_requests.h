/* What MPI's own requests stand for, from their start to their end. The table is bounded: a request
   that does not fit is simply unknown, like one that has passed us by. It takes no lock. */
#pragma once

#include "observe/operation.h"

void note_request(hccl_handle handle, const operation *what);
/* NULL for an unknown one. */
const operation *find_operation(hccl_handle handle);
/* MPI has freed the handle. */
void forget_request(hccl_handle handle);
