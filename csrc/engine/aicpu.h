/* The AICPU engine: a thread that advances the queues while the application does other work. */
#pragma once

#include "state/comm.h"

/* Whether the AICPU thread can run while all ranks compute. */
void hccl_set_spare_core(bool has_one);
/* Returns whether the thread runs. */
bool hccl_start_aicpu(void);
void hccl_stop_aicpu(void);
/* For a caller that will soon wait. With no spare core, the thread would only take its turns. */
void hccl_postpone_aicpu(void);

/* ---- From here on for C only ---- */

/* Makes the thread take up the queued calls: at once, or if no other thread does so soon. */
void aicpu_wake(bool at_once);
/* Calls that off, because the caller will advance the queues itself for a while. */
void aicpu_cancel_wake(void);
bool aicpu_is_running(void);
/* Sleeps until the call ends, for at most `timeout_ns`. Returns whether it has ended. */
bool aicpu_await(const hccl_call *call, int64_t timeout_ns);
void aicpu_announce_end(void);
