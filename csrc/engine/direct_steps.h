/* The work that a GPU does in a direct call. For each slice, every rank publishes its input in its
   exported buffer, and then collects its output from all ranks' buffers. A rank writes only its own
   memory, and kernels touch only these buffers. */
#pragma once

#include "device/exported_buffer.h"
#include "plan/arguments.h"

typedef struct {
    const hccl_arguments *arguments;
    int rank, size;
    const exported_buffer *own;
    uintptr_t buffers[MOST_FOLD_SOURCES]; /* By rank. */
    int64_t offset, window;               /* The slice, within each block. */
} direct_slice;

/* Whether there are steps for such a call. */
bool has_direct_steps(hccl_signature signature);
/* Whether `combine_slice` must come between the other two. */
bool combines_slices(hccl_collective collective);
int64_t direct_window(const direct_slice *slice, int64_t buffer_bytes);

/* Each queues work on the buffer's stream, which all ranks must finish before any takes the next
   step. Those that return false have set `device_failure`. */
bool publish_slice(const direct_slice *slice);
bool combine_slice(const direct_slice *slice);
bool collect_slice(const direct_slice *slice);

/* Two steps that try the buffers and a kernel on a known sum. They wait for the GPU. The salt must
   be the same on all ranks, and keeps what an earlier proof has left from passing. */
bool publish_proof(const direct_slice *slice, uint64_t salt);
bool check_proof(const direct_slice *slice, uint64_t salt);
