/* The AICPU engine: a thread that advances the queues while the application does other work. */
#pragma once

#include "runtime.h"

/* Starts the thread if need be. Unless `at_once`, it may finish a short nap first. */
void aicpu_wake(bool at_once);
bool aicpu_is_running(void);
/* Sleeps until the call ends, for at most `timeout_ns`. Returns whether it has ended. */
bool aicpu_await(const hccl_call *call, int64_t timeout_ns);
void aicpu_announce_end(void);
