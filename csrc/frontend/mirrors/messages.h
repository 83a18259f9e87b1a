/* The program's own sends and receives, with buffers on a device. A send waits for its data to
   reach the host even if it is nonblocking, or a later message could overtake it. */
#pragma once

#include "frontend/pmpi/entry.h"

/* An MPI that knows devices gets the buffer itself, once its stream's work is done. */
void take_messages(void);
