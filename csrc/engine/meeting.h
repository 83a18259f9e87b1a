/* A meeting gives every rank of a host a small record from each. It is a plan in the slice loop, so
   its messages carry the running call's hash, and a stall in it is examined like any other. */
#pragma once

#include "device/fold.h"
#include "state/comm.h"

enum { MOST_RANKS_IN_MEETING = MOST_FOLD_SOURCES };

typedef struct {
    hccl_comm *comm;
    hccl_arguments arguments;
    /* The plan's tables follow it with no gaps, so their places depend on the number of ranks. */
    _Alignas(hccl_plan) char plan[sizeof(hccl_plan) + sizeof(hccl_round) +
                                  MOST_RANKS_IN_MEETING *
                                      (2 * sizeof(hccl_message) + sizeof(hccl_place))];
} meeting;

/* `records` has one for each rank. This rank's is sent, and the others are received. */
void prepare_meetings(meeting *it, hccl_comm *comm, void *records, size_t record_bytes);
void begin_meeting(meeting *it);
/* Returns whether it is over. */
bool advance_meeting(meeting *it, bool *moved);
