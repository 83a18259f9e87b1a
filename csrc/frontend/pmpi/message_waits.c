#include "frontend/pmpi/message_waits.h"

#include <stdlib.h>

#include "frontend/pmpi/error_handlers.h"
#include "frontend/pmpi/errors.h"

enum { POLLS_FOR_EACH_SWEEP = 256, LIST_ON_STACK = 256 };

typedef struct {
    const mpi_call *call;
    void *handles;
    int count, error;
    /* For Waitall. It tests one request at a time, which is no slower than Testall. MPICH 5.0's
       Testall also fails for a persistent collective. */
    char *statuses; /* NULL if they are ignored. */
    bool *has_ended;
    int first_open, polls_since_sweep;
} mpi_wait;

bool keep_awaiting(const mpi_call *call, bool (*is_over)(void *), wait_describer *describe,
                   void *context) {
    PyThreadState *lender = lend_gil(call);
    bool has_ended = keep_awaiting_mpi(is_over, describe, context, access_for(call));
    take_back_gil(lender);
    return has_ended;
}

int pass_on_wait(const mpi_call *call) {
    PyThreadState *lender = lend_gil(call);
    int error = pass_on(call->function, call->arguments);
    take_back_gil(lender);
    return error;
}

/* ---- The profile ---- */

void profile_start(const operation *what) {
    if (what->kind == AWAITS_RECEIVER && what->peer != mpi.proc_null) {
        profile_message(rank_in_job(follow(what->on), what->peer), what->bytes);
    }
}

void profile_end(const operation *what, const void *status) {
    const observed_comm *comm = follow(what->on);
    if (what->kind == AWAITS_ALL) {
        profile_awaits_all(comm);
    } else if (what->kind == AWAITS_SENDER && status) {
        int bytes = 0;
        PMPI(Get_count, status, mpi.byte, &bytes);
        profile_message(-1, what->bytes ? larger(bytes, 0) : 0);
        profile_has_awaited(rank_in_job(comm, source_in(status)));
        profile_envelope(comm, false, (hccl_peer_and_tag){source_in(status), tag_in(status)});
    } else if (what->kind == AWAITS_SENDER || what->kind == AWAITS_RECEIVER) {
        profile_has_awaited(rank_in_job(comm, what->peer));
        profile_envelope(comm, what->kind == AWAITS_RECEIVER,
                         (hccl_peer_and_tag){what->peer, what->tag});
    }
}

/* ---- One, or all ---- */

bool is_message(hccl_handle handle) {
    const operation *what = find_operation(handle);
    return what ? what->kind != AWAITS_ALL : handle == hccl_constants.null_request;
}

static int test_for_profile(void *request, int *flag, void *status) {
    const operation *found = find_operation(read_handle(request, 0));
    operation what = found ? *found : (operation){.kind = AWAITS_UNKNOWN};
    mpi_status own;
    status = (word)status > 1 ? status : &own;
    int error = test_and_forget(request, flag, status);
    if (*flag && !error) {
        profile_end(&what, status);
    }
    return error;
}

static inline int test(void *request, int *flag, void *status) {
    return profile_is_on ? test_for_profile(request, flag, status)
                         : test_and_forget(request, flag, status);
}

static inline bool test_one(void *context) {
    mpi_wait *it = context;
    int flag = false;
    it->error = test(it->handles, &flag, (void *)it->call->arguments[1]);
    return flag || it->error;
}

static void *handle_at(const mpi_wait *it, int index) {
    return (char *)it->handles + index * mpi.handle_bytes;
}

static char *status_at(const mpi_wait *it, int index) {
    return it->statuses ? it->statuses + index * hccl_constants.status_bytes
                        : (char *)it->call->arguments[2];
}

/* Only after an error do the statuses say how each request has ended. */
static void note_error(mpi_wait *it, int failed, int error) {
    for (int i = 0; it->statuses && i < it->count; i++) {
        set_status_error(status_at(it, i), i == failed        ? error
                                           : it->has_ended[i] ? 0
                                                              : hccl_constants.error_pending);
    }
    it->error = hccl_constants.error_in_status;
}

static bool test_at(mpi_wait *it, int index) {
    int flag = false, error = test(handle_at(it, index), &flag, status_at(it, index));
    if (error) {
        note_error(it, index, error);
    }
    return it->has_ended[index] = flag && !error;
}

/* Some requests, such as those of files, advance only while they are tested. And a wait that lasts
   must know which ones are open: MPI_Request_get_status would lose a persistent one's status. */
static void sweep(mpi_wait *it) {
    it->polls_since_sweep = 0;
    for (int i = it->first_open; i < it->count && !it->error; i++) {
        if (!it->has_ended[i]) {
            test_at(it, i);
        }
    }
}

static inline bool test_all(void *context) {
    mpi_wait *it = context;
    if (++it->polls_since_sweep > POLLS_FOR_EACH_SWEEP + it->count) {
        sweep(it);
    }
    while (it->first_open < it->count && !it->error &&
           (it->has_ended[it->first_open] || test_at(it, it->first_open))) {
        it->first_open++;
    }
    return it->first_open == it->count || it->error;
}

/* ---- Describing ---- */

void describe_request(hccl_handle handle, wait_description *wait) {
    if (handle != hccl_constants.null_request) {
        add_operation(wait, *(find_operation(handle) ?: &(operation){.kind = AWAITS_UNKNOWN}));
    }
}

static void describe(void *context, wait_description *wait) {
    mpi_wait *it = context;
    if (it->has_ended) {
        sweep(it);
    }
    wait->needs_only_one = !it->has_ended;
    for (int i = 0; i < it->count; i++) {
        if (!it->has_ended || !it->has_ended[i]) {
            describe_request(read_handle(it->handles, i), wait);
        }
    }
}

/* ---- Any, or some ---- */

static bool test_any_into(mpi_wait *it, word statuses) {
    const word *given = it->call->arguments;
    int flag = false;
    if (it->call->function == CALL_Waitany) {
        it->error = NEXT(CALL_Testany, given[0], given[1], given[2], &flag, statuses);
    } else {
        it->error = NEXT(CALL_Testsome, given[0], given[1], given[2], given[3], statuses);
        flag = it->error || *(int *)given[2];
    }
    return flag || it->error;
}

static word statuses_given(const mpi_wait *it) {
    return it->call->arguments[ARITIES[it->call->function] - 1];
}

static bool test_any_or_some(void *context) {
    return test_any_into(context, statuses_given(context));
}

/* Once a request has been completed, its handle no longer says what it was. */
static bool test_any_for_profile(void *context) {
    mpi_wait *it = context;
    const word *given = it->call->arguments;
    hccl_handle handles[LIST_ON_STACK];
    mpi_status own[LIST_ON_STACK];
    int kept = smaller(larger(it->count, 0), sizeof handles / sizeof *handles);
    memcpy(handles, it->handles, kept * mpi.handle_bytes);
    word statuses = statuses_given(it) <= 1 && kept == it->count ? (word)own : statuses_given(it);
    if (!test_any_into(it, statuses)) {
        return false;
    }
    bool is_any = it->call->function == CALL_Waitany;
    const int *indices = (int *)given[is_any ? 2 : 3];
    for (int i = 0; !it->error && i < (is_any ? 1 : *(int *)given[2]); i++) {
        const operation *what = 0 <= indices[i] && indices[i] < kept
                                    ? find_operation(read_handle(handles, indices[i]))
                                    : NULL;
        if (what) {
            profile_end(what,
                        statuses > 1 ? (char *)statuses + i * hccl_constants.status_bytes : NULL);
        }
    }
    return true;
}

/* ---- For others ---- */

static int block_in_mpi(mpi_wait *it) {
    wait_description wait = {0};
    describe(it, &wait);
    publish_wait(&wait);
    return pass_on_wait(it->call);
}

static int wait_for_all(mpi_wait *it, int error) {
    bool marks[LIST_ON_STACK];
    word statuses = it->call->arguments[2];
    it->statuses = statuses > 1 ? (char *)statuses : NULL;
    it->has_ended = it->count > LIST_ON_STACK ? calloc(it->count, 1) : memset(marks, 0, it->count);
    if (!it->has_ended) {
        return error ? hccl_constants.error_in_status : block_in_mpi(it);
    }
    memset(it->has_ended, true, it->first_open);
    if (error) {
        note_error(it, it->first_open, error);
    }
    bool is_over = error || await_mpi(it->call, test_all, describe, it);
    if (it->has_ended != marks) {
        free(it->has_ended);
    }
    return is_over ? it->error : report_failed_wait(it->call, NULL);
}

int finish_waitall(const mpi_call *call, int ended, int error) {
    const word *given = call->arguments;
    return wait_for_all(&(mpi_wait){call, (void *)given[1], given[0], .first_open = ended}, error);
}

int wait_for_mpi(const mpi_call *call, void *handles, int count) {
    mpi_wait it = {call, handles, .count = count};
    if (must_block_in_mpi()) {
        return block_in_mpi(&it);
    }
    if (call->function == CALL_Waitall) {
        return wait_for_all(&it, 0);
    }
    bool is_over = call->function == CALL_Wait
                       ? await_mpi(call, test_one, describe, &it)
                       : await_mpi(call, profile_is_on ? test_any_for_profile : test_any_or_some,
                                   describe, &it);
    return is_over ? it.error : report_failed_wait(call, NULL);
}
