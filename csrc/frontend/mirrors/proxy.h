/* The program holds a proxy in place of MPI's request for a mirrored call: a generalized request
   that has ended. Our waits exchange it for the real one. If the program passes us by, as with
   PMPI_Wait, MPI asks us for the proxy's status, and so the data is still delivered. */
#pragma once

#include "frontend/mirrors/mirrored_call.h"

/* Sets the call's `handle`. MPI gives the call to `when_freed`, whoever frees the proxy. */
bool make_proxy(mirrored_call *it, int (*when_freed)(mirrored_call *it));
void free_proxy(mirrored_call *it);
