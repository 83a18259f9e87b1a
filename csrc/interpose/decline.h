/* Leaves all calls of the job to MPI. */
#pragma once

#include "interpose/linking.h"

/* Prints the reason, which has two parts, and tells the other ranks. It is collective, in the place
   of the set-up. Returns NULL. */
EXPORTED void *hccl_decline(const char *why, const char *detail);
