#include "observe/open_requests.h"

#include <sys/syscall.h>
#include <unistd.h>

request_set open_requests[1 << REQUEST_SET_BITS];
_Thread_local bool is_known_as_main_thread;

operation *claim_any_way(request_set *set, hccl_handle handle) {
    static _Thread_local bool has_asked;
    if (!has_asked) {
        has_asked = true;
        is_known_as_main_thread = syscall(SYS_gettid) == getpid();
    }
    int way = way_with(set, handle);
    for (int unused = 1; way == REQUEST_WAYS && unused < REQUEST_WAYS; unused++) {
        if (!set->handles[unused] &&
            atomic_compare_exchange_strong(&set->handles[unused], &(hccl_handle){0}, handle)) {
            way = unused;
        }
    }
    return way < REQUEST_WAYS ? &set->operations[way] : NULL;
}
