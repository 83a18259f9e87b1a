/* The slice loop's part in blocks that move in one go. transport/shm/unsliced.c moves them. */
#pragma once

#include "state/comm.h"

/* Whether a run may offer or take such blocks, and whether it is large enough to offer its own. */
bool may_move_whole(const hccl_run *run);
bool lends_blocks(const hccl_run *run);
/* After a first slice with offers, in which this rank has also copied all of its own blocks. */
void leave_out_whole_blocks(hccl_lane *lane);
