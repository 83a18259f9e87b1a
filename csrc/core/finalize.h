/* The end of a rank's part in the job. */
#pragma once

#include "hccl.h"

/* Call once. The work is done inside MPI_Finalize, perhaps after Python has ended. */
bool prepare_finalize(void);
bool is_forked_child(void);
void enter_last_barrier(hccl_fabric *fabric);
