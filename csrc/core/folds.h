/* The copies and reductions of a round. */
#pragma once

#include "state.h"

/* A user's op runs without the engine lock, which is held again on return. */
void run_folds(hccl_lane *lane, int first, int count);
