/* The AICPU engine: a thread that advances the queues while the application does other work. */
#pragma once

#include "state.h"

/* Makes the thread take up the queued calls: at once, or if no other thread does so soon. */
void aicpu_wake(bool at_once);
/* Calls that off, because the caller will advance the queues itself for a while. */
void aicpu_cancel_wake(void);
bool aicpu_is_running(void);
/* Sleeps until the call ends, for at most `timeout_ns`. Returns whether it has ended. */
bool aicpu_await(const hccl_call *call, int64_t timeout_ns);
void aicpu_announce_end(void);
