#include "observe/open_requests.h"

enum { SET_BITS = 10, WAYS = 4 };

/* Only the thread that has a request touches its entry, so claiming the handle is enough. */
static _Atomic hccl_handle handles[1 << SET_BITS][WAYS];
static operation operations[1 << SET_BITS][WAYS];

static int set_of(hccl_handle handle) {
    return handle * UINT64_C(0x9E3779B97F4A7C15) >> (64 - SET_BITS);
}

/* WAYS if there is none. */
static int way_with(int set, hccl_handle handle) {
    int way = 0;
    while (way < WAYS && atomic_load_explicit(&handles[set][way], memory_order_acquire) != handle) {
        way++;
    }
    return way;
}

/* Threads may get the same handle for requests that have ended at once. No one reads its entry. */
__attribute__((no_sanitize("thread"))) void note_request(hccl_handle handle,
                                                         const operation *what) {
    int set = set_of(handle), way = way_with(set, handle);
    if (way == WAYS && (way = way_with(set, 0)) < WAYS &&
        !atomic_compare_exchange_strong(&handles[set][way], &(hccl_handle){0}, handle)) {
        return;
    }
    if (way < WAYS) {
        operations[set][way] = *what;
    }
}

const operation *find_operation(hccl_handle handle) {
    int set = set_of(handle), way = way_with(set, handle);
    return handle && way < WAYS ? &operations[set][way] : NULL;
}

void forget_request(hccl_handle handle) {
    int set = set_of(handle), way = way_with(set, handle);
    if (way < WAYS) {
        atomic_store_explicit(&handles[set][way], 0, memory_order_release);
    }
}
