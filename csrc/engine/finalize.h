/* The end of a rank's part in the job. */
#pragma once

#include "state/fabric.h"

/* Aborts the job if MPI_Finalize waits longer than this for the other ranks. */
void hccl_limit_finalize(double seconds);
/* Whether MPI_Finalize has ended this library, though callbacks of the program may follow. It is
   lock-free. */
bool hccl_has_finalized(void);
/* What this rank prints if MPI_Finalize finds that the ranks' calls have differed. */
void hccl_set_mismatch_note(const char *text);

/* ---- From here on for C only ---- */

/* Call once. The work is done inside MPI_Finalize, perhaps after Python has ended. */
bool prepare_finalize(void);
/* Does that work now. Its waits call `while_waiting`, which may end the process. */
void finalize_without_mpi(void (*while_waiting)(bool all_have_ended));
/* For the monitor and the front end, which lie above this. */
void after_last_barrier(void (*step)(void));
bool is_forked_child(void);
void enter_last_barrier(hccl_fabric *fabric);
