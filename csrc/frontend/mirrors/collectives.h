/* Collectives that MPI runs, with buffers on a device. They get mirrors even on an MPI that knows
   devices, since those crash in some reductions. */
#pragma once

void take_collectives(void);
