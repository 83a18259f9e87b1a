/* The copies and reductions of a round. */
#pragma once

#include "state/comm.h"

/* Needs the engine lock, and lets go of it meanwhile. */
void run_folds(hccl_lane *lane, int first, int count);
/* Likewise. It ends a slice of an average. */
void divide_slice(hccl_lane *lane);
/* Likewise. For a run with offers, it takes the round's early copies a step further past the first
   slice. Returns false if nothing is left of them. */
bool copy_own_blocks_ahead(hccl_lane *lane);
