/* The program's own sends, receives and probes. MPI matches and carries them. A blocking one runs
   as a nonblocking one and tests, so that its wait can answer other ranks and end with an error. */
#pragma once

#include "frontend/pmpi/entry.h"

call_handler handle_message;
/* Gives the most frequent functions handlers of their own. */
void set_message_handlers(call_handler **handlers);
