/* What MPI's own requests stand for, from their start to their end. The table is bounded: a request
   that does not fit is simply unknown, like one that has passed us by. It takes no lock.

   Only the thread that has a request touches its entry, so claiming the handle is enough. The first
   way of each set is the main thread's, which thus needs no atomic exchange. That would wait until
   the message that was just sent had left the processor's store buffer. */
#pragma once

#include "observe/operation.h"

enum { REQUEST_SET_BITS = 10, REQUEST_WAYS = 4 };

typedef struct {
    _Atomic hccl_handle handles[REQUEST_WAYS];
    operation operations[REQUEST_WAYS];
} request_set;

extern request_set open_requests[1 << REQUEST_SET_BITS];

static inline request_set *set_of_request(hccl_handle handle) {
    return &open_requests[index_of_handle(handle, REQUEST_SET_BITS)];
}

/* REQUEST_WAYS if there is none. */
static inline int way_with(const request_set *set, hccl_handle handle) {
    int way = 0;
    while (way < REQUEST_WAYS && set->handles[way] != handle) {
        way++;
    }
    return way;
}

void note_request(hccl_handle handle, const operation *what);

/* These give the entry to fill in, or NULL if there is no room. */
operation *claim_in_any_thread(hccl_handle handle);

static inline operation *claim_in_main_thread(hccl_handle handle) {
    request_set *set = set_of_request(handle);
    if (set->handles[0] && set->handles[0] != handle) {
        return claim_in_any_thread(handle);
    }
    atomic_store_explicit(&set->handles[0], handle, memory_order_release);
    return set->operations;
}

/* NULL for an unknown one. */
static inline const operation *find_operation(hccl_handle handle) {
    const request_set *set = set_of_request(handle);
    int way = way_with(set, handle);
    return handle && way < REQUEST_WAYS ? &set->operations[way] : NULL;
}

/* MPI has freed the handle. */
void forget_request(hccl_handle handle);

/* The same in two steps, so that a wait can search while it has time. NULL for an unknown one. */
static inline _Atomic hccl_handle *find_noted_handle(hccl_handle handle) {
    request_set *set = set_of_request(handle);
    int way = way_with(set, handle);
    return way < REQUEST_WAYS ? &set->handles[way] : NULL;
}

static inline void forget_noted_handle(_Atomic hccl_handle *noted) {
    atomic_store_explicit(noted, 0, memory_order_release);
}
