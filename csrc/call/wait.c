#include "call/wait.h"

#include "engine/engine.h"
#include "engine/lifecycle.h"

static const int64_t ATTENTION_INTERVAL = 50 * MILLISECOND;

bool await_request(request *it, python_access *ask) {
    while (!hccl_wait(&it->call, ATTENTION_INTERVAL)) {
        if (!ask(it->comm, HCCL_ATTEND, (byte_string){0}, NULL)) {
            hccl_comm_fail(it->comm->queue);
            ask(it->comm, HCCL_INTERRUPT, (byte_string){0}, NULL);
            return false;
        }
    }
    return true;
}

bool await_condition(bool (*is_over)(void *), void *context, communicator *comm,
                     python_access *ask) {
    while (!is_over(context) && !hccl_wait_until(is_over, context, ATTENTION_INTERVAL)) {
        if (!ask(comm, HCCL_ATTEND, (byte_string){0}, NULL)) {
            return false;
        }
    }
    return true;
}

static bool explain(communicator *comm, char failure, python_access *ask) {
    ask(comm, HCCL_EXPLAIN, (byte_string){&failure, 1}, NULL);
    return false;
}

bool has_succeeded(request *it, python_access *ask) {
    hccl_failure failure = it->key != hccl_comm_key(it->comm->queue) ? HCCL_FAILED_BEFORE_RESUME
                           : it->call.began                          ? HCCL_FAILED_SINCE_RESUME
                                                                     : HCCL_NOT_BEGUN;
    return it->call.outcome != CALL_FAILED || explain(it->comm, failure, ask);
}

bool is_ready(communicator *comm, python_access *ask) {
    return !comm->suspended || explain(comm, HCCL_NOT_BEGUN, ask);
}
