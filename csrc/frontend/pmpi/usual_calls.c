#include "frontend/pmpi/usual_calls.h"

#include "frontend/pmpi/calls_in_mpi.h"
#include "frontend/pmpi/error_handlers.h"
#include "frontend/pmpi/message_waits.h"
#include "frontend/pmpi/messages.h"
#include "frontend/pmpi/waits.h"

#define INLINE static inline __attribute__((always_inline))
#define IS_RARELY(condition) __builtin_expect(!!(condition), false)

/* What the main thread's last message used, as MPI was given it. */
static struct {
    word comm, datatype;
    uint64_t removals;
    comm_reference observed;
    unsigned size; /* 0 if the communicator is not observed. */
    int64_t datatype_bytes;
} last = {.removals = -1};

static SLOW_PATH void remember_comm(word handle) {
    uint64_t removals = removed_objects;
    const observed_comm *comm = find_observed(OBJECT_COMM, as_handle(handle));
    last.comm = handle;
    last.removals = comm ? removals : removals - 1;
    last.observed = refer_to(comm);
    last.size = comm && comm->ranks ? comm->ranks->size : 0;
}

INLINE void recall_comm(word handle) {
    if (IS_RARELY(handle != last.comm || last.removals != removed_objects)) {
        remember_comm(handle);
    }
}

/* The handle of a derived one may come to stand for another. */
static SLOW_PATH int64_t remember_datatype(word handle) {
    int64_t bytes = hccl_size_of_predefined(as_handle(handle));
    if (!bytes) {
        PMPI(Type_size_x, handle, &bytes);
        return bytes;
    }
    last.datatype = handle;
    return last.datatype_bytes = bytes;
}

INLINE bool is_usual(void) { return !IS_RARELY(profile_is_on || must_block_in_mpi()); }

/* ---- Polling ---- */

/* For all the requests of one call. */
INLINE int polls_allowed(void) { return wait_policy.yield_after_ns ? UNTIMED_POLLS : 0; }

/* Returns whether it has ended, well or with `*error`. */
INLINE bool poll_briefly(void *request, word status, int *polls, int *error) {
    int (*test)() = the_interposer->next[CALL_Test];
    int has_ended;
    while (!IS_RARELY(*error = test(request, &has_ended, status)) && !has_ended) {
        if (IS_RARELY(--*polls < 0)) {
            return false;
        }
    }
    return true;
}

INLINE bool poll_and_forget(void *request, word status, int *polls, int *error) {
    hccl_handle before = read_handle(request, 0);
    _Atomic hccl_handle *noted = find_noted_handle(before);
    if (!poll_briefly(request, status, polls, error)) {
        return false;
    }
    if (noted && read_handle(request, 0) != before) {
        forget_noted_handle(noted);
    }
    return true;
}

/* ---- Messages ---- */

INLINE int post(mpi_function_id function, const word *half, word comm, void *request) {
    return NEXT(function, half[BUFFER], half[COUNT], half[DATATYPE], half[PEER], half[TAG], comm,
                request);
}

/* The call is entered only once its message is under way. */
INLINE int send_or_receive(mpi_function_id function, const word *given) {
    if (!is_usual() || IS_RARELY((int)given[PEER] == mpi.proc_null)) {
        return handle_message(function, given);
    }
    hccl_handle request;
    int error = post(function + CALL_Isend - CALL_Send, given, given[ENVELOPE_WORDS], &request);
    if (IS_RARELY(error)) {
        return error;
    }
    observed_call observed = enter_mpi_call(&(mpi_call){function, given});
    bool receives = is_receive(function);
    int polls = polls_allowed();
    word status = receives ? given[ENVELOPE_WORDS + 1] : ignored_status();
    if (!poll_briefly(&request, status, &polls, &error)) {
        error = finish_transfer(&(mpi_call){function, given}, receives ? NULL : &request,
                                receives ? &request : NULL, 0);
    }
    leave_call(observed);
    return error;
}

/* MPI must refuse the call before either half of it has begun, and the receive begins first. */
INLINE bool is_usual_exchange(const word *sent, const word *received, word comm) {
    if (!is_usual() || IS_RARELY(!is_main_thread())) {
        return false;
    }
    recall_comm(comm);
    return (unsigned)sent[PEER] < last.size && (int)(sent[TAG] | sent[COUNT]) >= 0 &&
           as_handle(sent[DATATYPE]) != hccl_constants.null_datatype &&
           (int)received[PEER] != mpi.proc_null;
}

INLINE int exchange(mpi_function_id function, const word *given) {
    const word *received = given + ENVELOPE_WORDS;
    word comm = given[2 * ENVELOPE_WORDS], status = given[2 * ENVELOPE_WORDS + 1];
    if (IS_RARELY(!is_usual_exchange(given, received, comm))) {
        return handle_message(function, given);
    }
    hccl_handle sending, receiving;
    int error = post(CALL_Irecv + has_large_count(function), received, comm, &receiving);
    if (IS_RARELY(error)) {
        return error;
    }
    error = post(CALL_Isend + has_large_count(function), given, comm, &sending);
    observed_call observed = enter_mpi_call(&(mpi_call){function, given});
    int polls = polls_allowed();
    bool has_sent = error || poll_briefly(&sending, ignored_status(), &polls, &error);
    if (IS_RARELY(error || !has_sent) || !poll_briefly(&receiving, status, &polls, &error)) {
        error = finish_transfer(&(mpi_call){function, given}, has_sent ? NULL : &sending,
                                &receiving, error);
    }
    leave_call(observed);
    return error;
}

INLINE int start_message(mpi_function_id function, const word *given) {
    if (IS_RARELY(profile_is_on || !is_main_thread())) {
        return handle_message(function, given);
    }
    int error = post(function, given, given[ENVELOPE_WORDS], (void *)given[ENVELOPE_WORDS + 1]);
    operation *what =
        error ? NULL : claim_in_main_thread(read_handle((void *)given[ENVELOPE_WORDS + 1], 0));
    if (IS_RARELY(!what)) {
        return error;
    }
    int64_t count = count_in(function, given);
    recall_comm(given[ENVELOPE_WORDS]);
    what->kind = is_receive(function) ? AWAITS_SENDER : AWAITS_RECEIVER;
    what->on = last.observed;
    what->name = name_of(&(mpi_call){function, given});
    what->bytes = given[DATATYPE] == last.datatype ? count * last.datatype_bytes
                  : count                          ? count * remember_datatype(given[DATATYPE])
                                                   : 0;
    what->peer = given[PEER];
    what->tag = given[TAG];
    what->receiver = -1;
    return 0;
}

/* ---- Requests ---- */

static SLOW_PATH bool may_hold_ours(const void *handles, int count) {
    bool found = false;
    for (int i = 0; i < count && !found; i++) {
        found = is_listed(read_handle(handles, i));
    }
    return found;
}

INLINE bool are_usual_requests(const void *handles, int count) {
    return is_usual() && handles && count > 0 && the_interposer->observes &&
           !(the_interposer->request_count && may_hold_ours(handles, count));
}

INLINE int wait_for_request(mpi_function_id function, const word *given) {
    void *request = (void *)given[0];
    if (IS_RARELY(!are_usual_requests(request, 1))) {
        return handle_requests(function, given);
    }
    observed_call observed = enter_mpi_call(&(mpi_call){function, given});
    int polls = polls_allowed(), error;
    if (!poll_and_forget(request, given[1], &polls, &error)) {
        error = wait_for_mpi(&(mpi_call){function, given}, request, 1);
    }
    leave_call(observed);
    return error;
}

INLINE int wait_for_list(mpi_function_id function, const word *given) {
    char *request = (char *)given[1];
    int count = given[0];
    if (IS_RARELY(!are_usual_requests(request, count))) {
        return handle_requests(function, given);
    }
    observed_call observed = enter_mpi_call(&(mpi_call){function, given});
    int polls = polls_allowed(), ended = 0, error = 0;
    word status = given[2], step = status > 1 ? hccl_constants.status_bytes : 0;
    while (ended < count && poll_and_forget(request, status, &polls, &error) && !error) {
        ended++;
        request += mpi.handle_bytes;
        status += step;
    }
    if (IS_RARELY(ended < count)) {
        error = finish_waitall(&(mpi_call){function, given}, ended, error);
    }
    leave_call(observed);
    return error;
}

INLINE int test_request(mpi_function_id function, const word *given) {
    if (!are_usual_requests((void *)given[0], 1) || !given[1]) {
        return handle_requests(function, given);
    }
    int error = test_and_forget((void *)given[0], (int *)given[1], (void *)given[2]);
    if (!error && !*(int *)given[1] && find_operation(read_handle((void *)given[0], 0))) {
        const mpi_call *call = &(mpi_call){function, given};
        note_test(name_of(call), programs_caller(call));
    }
    return error;
}

INLINE int test_list(mpi_function_id function, const word *given) {
    enum { LONGEST_LIST = 32 };
    hccl_handle before[LONGEST_LIST];
    void *requests = (void *)given[1];
    int count = given[0];
    if (count > LONGEST_LIST || !are_usual_requests(requests, count) || !given[2]) {
        return handle_requests(function, given);
    }
    for (int i = 0; i < count; i++) {
        before[i] = read_handle(requests, i);
    }
    int error = NEXT(function, count, requests, given[2], given[3]);
    if (error || *(int *)given[2]) {
        for (int i = 0; i < count; i++) {
            if (read_handle(requests, i) != before[i]) {
                forget_request(before[i]);
            }
        }
    } else if (find_operation(read_handle(requests, 0))) {
        const mpi_call *call = &(mpi_call){function, given};
        note_test(name_of(call), programs_caller(call));
    }
    return error;
}

INLINE int start_request(mpi_function_id function, const word *given) {
    return are_usual_requests((void *)given[0], 1) ? NEXT(function, given[0])
                                                   : handle_requests(function, given);
}

INLINE int start_list(mpi_function_id function, const word *given) {
    return are_usual_requests((void *)given[1], given[0]) ? NEXT(function, given[0], given[1])
                                                          : handle_requests(function, given);
}

/* ---- Calls that stay in MPI ---- */

INLINE int run_fence(mpi_function_id function, const word *given) {
    observed_comm *comm = the_interposer->observes && !profile_is_on
                              ? find_observed(OBJECT_WINDOW, as_handle(given[1]))
                              : NULL;
    if (IS_RARELY(!comm)) {
        return run_in_mpi(&(mpi_call){function, given});
    }
    observed_call observed = enter_mpi_call(&(mpi_call){function, given});
    note_call_in_mpi(observed, AWAITS_ALL, comm, count_collective_call(comm));
    int error = NEXT(function, given[0], given[1]);
    leave_call(observed);
    return error;
}

/* For those that await no one in particular. */
INLINE int run_for_no_one(mpi_function_id function, const word *given) {
    if (IS_RARELY(!the_interposer->observes)) {
        return pass_on(function, given);
    }
    observed_call observed = enter_mpi_call(&(mpi_call){function, given});
    note_call_in_mpi(observed, AWAITS_UNKNOWN, NULL, 0);
    int error = ARITIES[function] == 1   ? NEXT(function, given[0])
                : ARITIES[function] == 2 ? NEXT(function, given[0], given[1])
                                         : pass_on(function, given);
    leave_call(observed);
    return error;
}

/* ---- One copy for each function, in which the compiler settles all that depends on it ---- */

#define WITH_BOTH_COUNTS(X, name, body) X(name, body) X(name##_c, body)
#define USUAL_CALLS(X)                                                                    \
    WITH_BOTH_COUNTS(X, Send, send_or_receive) WITH_BOTH_COUNTS(X, Recv, send_or_receive) \
    WITH_BOTH_COUNTS(X, Isend, start_message) WITH_BOTH_COUNTS(X, Issend, start_message)  \
    WITH_BOTH_COUNTS(X, Irecv, start_message) WITH_BOTH_COUNTS(X, Sendrecv, exchange)     \
    WITH_BOTH_COUNTS(X, Mrecv, run_for_no_one)                                            \
    X(Wait, wait_for_request) X(Waitall, wait_for_list)                                   \
    X(Test, test_request) X(Testall, test_list)                                           \
    X(Start, start_request) X(Startall, start_list)                                       \
    X(Win_flush, run_for_no_one) X(Win_flush_all, run_for_no_one)                         \
    X(Win_flush_local, run_for_no_one) X(Win_flush_local_all, run_for_no_one)             \
    X(Win_unlock, run_for_no_one) X(Win_fence, run_fence)

#define DEFINE(name, body)                                                      \
    static __attribute__((flatten)) int handle_##name(mpi_function_id function, \
                                                      const word *given) {      \
        (void)function;                                                         \
        return body(CALL_##name, given);                                        \
    }
USUAL_CALLS(DEFINE)

void set_usual_handlers(interposer *it) {
#define SET(name, body) \
    it->handlers[CALL_##name] = it->next[CALL_##name] ? handle_##name : it->handlers[CALL_##name];
    USUAL_CALLS(SET)
}
