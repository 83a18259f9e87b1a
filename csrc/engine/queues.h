/* The queues of all communicators. */
#pragma once

#include "engine/engine.h"
#include "state/lock.h"

/* Advances `own`, if any, and the communicators that no thread waits for. So calls may be awaited
   in any order. Without `helps_long_calls`, a small call is not held up by others' large ones. */
bool engine_advance(hccl_comm *own, bool helps_long_calls);
/* Whether the AICPU thread has a call to advance. */
bool engine_has_unattended_calls(void);

/* These need the lock. */
/* The calls of a claimed communicator are ended by its claimant. */
void engine_fail(hccl_comm *comm);
/* Whether peers may be waiting for MPI to finish the transfers of a failed call. */
bool engine_failed_lately(void);
/* MPI is finalizing and Python may be gone: generalized requests are left alone from now on. */
void engine_forget_requests(void);

/* The queued calls of all communicators, which the AICPU thread goes by. */
typedef struct {
    _Atomic int aicpu_calls, large_calls, nonblocking_calls;
} hccl_load;
extern hccl_load engine_load;

enum { LARGE_CALL_BYTES = 2 << 20 };

static inline bool is_large(const hccl_call *call) {
    return call->arguments.bytes >= LARGE_CALL_BYTES;
}
