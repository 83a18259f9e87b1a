/* The copies and reductions of a round. */
#pragma once

#include "state/comm.h"

/* Needs the engine lock, and lets go of it meanwhile. */
void run_folds(hccl_lane *lane, int first, int count);
