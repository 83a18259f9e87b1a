#include "call/wait.h"

#include <sched.h>
#include <sys/syscall.h>

#include "engine/control.h"
#include "engine/lifecycle.h"
#include "engine/queues.h"

static const int64_t ATTENTION_INTERVAL = 50 * MILLISECOND;

enum { POLLS_FOR_EACH_LOOK_AT_CLOCK = 16 };

static bool explain(communicator *comm, char failure, python_access *ask) {
    ask(comm, HCCL_EXPLAIN, (byte_string){&failure, 1}, NULL);
    return false;
}

static bool attend(wait_describer *describe, void *context, communicator *comm,
                   python_access *ask) {
    if (describe) {
        wait_description wait = {.since_ns = now_ns() - ATTENTION_INTERVAL, .is_polled = true};
        describe(context, &wait);
        publish_wait(&wait);
    }
    if (!comm && describe && !may_wait_for_gil(syscall(SYS_gettid))) {
        hccl_answer_queries();
        if (!has_notification()) {
            return true;
        }
    }
    return ask(comm, HCCL_ATTEND, (byte_string){0}, NULL);
}

static bool may_go_on(wait_describer *describe, void *context, communicator *comm,
                      python_access *ask) {
    return attend(describe, context, comm, ask) &&
           !(describe && is_interrupted() && !explain(NULL, HCCL_WAIT_INTERRUPTED, ask));
}

operation operation_of_request(const request *it) {
    const hccl_call *call = it->call.event ?: &it->call;
    return (operation){AWAITS_QUEUE, (it->comm->parent ?: it->comm)->observed,
                       .queue = hccl_comm_key(it->comm->queue),
                       .signature = call->arguments.signature};
}

static void describe_own_request(void *it, wait_description *wait) {
    add_operation(wait, operation_of_request(it));
}

bool await_request(request *it, python_access *ask) {
    while (!hccl_wait(&it->call, ATTENTION_INTERVAL)) {
        if (!attend(describe_own_request, it, it->comm, ask)) {
            hccl_comm_fail(it->comm->queue);
            ask(it->comm, HCCL_INTERRUPT, (byte_string){0}, NULL);
            return false;
        }
    }
    return true;
}

bool await_condition(bool (*is_over)(void *), wait_describer *describe, void *context,
                     communicator *comm, python_access *ask) {
    while (!is_over(context) && !hccl_wait_until(is_over, context, ATTENTION_INTERVAL)) {
        if (!may_go_on(describe, context, comm, ask)) {
            return false;
        }
    }
    return true;
}

bool keep_awaiting_mpi(bool (*is_over)(void *), wait_describer *describe, void *context,
                       python_access *ask) {
    int64_t began = now_ns(), now = began, attended = began;
    for (unsigned polls = 1;; polls++) {
        if (engine_load.nonblocking_calls) {
            engine_advance(NULL, false);
        }
        if (now - began >= wait_policy.yield_after_ns) {
            sched_yield();
        }
        if (is_over(context)) {
            return true;
        }
        if (polls % POLLS_FOR_EACH_LOOK_AT_CLOCK == 0 &&
            (now = now_ns()) - attended >= ATTENTION_INTERVAL) {
            if (!may_go_on(describe, context, NULL, ask)) {
                return false;
            }
            attended = now_ns();
        }
    }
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
