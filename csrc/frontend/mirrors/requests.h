/* Whichever wait or test finds that a mirrored call has ended copies its data to the device. */
#pragma once

#include "frontend/mirrors/mirrored_call.h"

/* Makes MPI's call, and takes `it` over. A blocking call with a status has that last, as the others
   have their request. */
int run_mirrored(mirrored_call *it, call_form form, bool has_status);
