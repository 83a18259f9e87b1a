#include "observe/open_requests.h"

request_set open_requests[1 << REQUEST_SET_BITS];

operation *claim_in_any_thread(hccl_handle handle) {
    request_set *set = set_of_request(handle);
    int way = way_with(set, handle);
    for (int unused = 1; way == REQUEST_WAYS && unused < REQUEST_WAYS; unused++) {
        if (!set->handles[unused] &&
            atomic_compare_exchange_strong(&set->handles[unused], &(hccl_handle){0}, handle)) {
            way = unused;
        }
    }
    return way < REQUEST_WAYS ? &set->operations[way] : NULL;
}

/* Threads may get the same handle for requests that have ended at once. No one reads its entry. */
__attribute__((no_sanitize("thread"))) void note_request(hccl_handle handle,
                                                         const operation *what) {
    operation *entry = claim_in_any_thread(handle);
    if (entry) {
        *entry = *what;
    }
}

void forget_request(hccl_handle handle) {
    _Atomic hccl_handle *noted = find_noted_handle(handle);
    if (noted) {
        forget_noted_handle(noted);
    }
}
