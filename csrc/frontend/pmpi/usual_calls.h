/* Handlers for the usual case of the most frequent calls: no profile, MPI's own requests, and a
   wait that ends within microseconds. A message takes about 200 ns, so every instruction between
   one that arrives and the next that leaves counts. All else goes on to the general handlers. */
#pragma once

#include "frontend/pmpi/entry.h"

void set_usual_handlers(interposer *it);
