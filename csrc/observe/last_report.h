/* Gathers the ranks' profiles when the job ends, and has another process write the summary and the
   page, since by then Python may be gone. */
#pragma once

#include <stdbool.h>

/* That process reads the boards from its input, one on each line. The words must last for good. */
void hccl_set_report_command(char *const *command);
/* Before this rank ends the job after an error. Of several such ranks, one reports. */
void hccl_report_failure(void);

/* ---- From here on for C only ---- */

/* All ranks are inside MPI_Finalize, and serve surveys. */
void report_end_of_job(void);
