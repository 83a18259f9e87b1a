/* Times calls, for traces and summaries. */
#pragma once

#include "state/comm.h"

typedef struct {
    int64_t start_ns, end_ns, waited_ns, bytes; /* On CLOCK_MONOTONIC. */
    uint64_t key, call;
    hccl_signature signature;
    int32_t label, engine, failed, site;
} hccl_event;

/* Times every call from now on, and records it in the ring `events`. A `room` of 0 keeps the ring
   that there is, if any. */
void hccl_time_calls(hccl_event *events, size_t room);
/* Moves up to `room` of the oldest events out of the ring, and returns how many. `overwritten`
   counts those that were lost before them. */
size_t hccl_take_events(hccl_event *events, size_t room, uint64_t *overwritten);

/* ---- From here on for C only ---- */

/* Both need the engine lock. */
extern bool calls_are_timed;

/* Records a call that ends now. */
void record_event(const hccl_call *call, bool failed);
