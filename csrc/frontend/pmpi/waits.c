#include "frontend/pmpi/waits.h"

#include <stdlib.h>
#include <string.h>

#include "call/ops.h"
#include "call/wait.h"
#include "engine/engine.h"
#include "frontend/pmpi/errors.h"
#include "frontend/pmpi/message_waits.h"
#include "mpi/pmpi.h"
#include "observe/open_requests.h"
#include "to_python/callbacks.h"
#include "to_python/streams.h"

enum { SHORT_LIST = 16 };

/* One call's requests. In the array that MPI gets, ours are null. */
typedef struct {
    const mpi_call *call;
    python_access *ask;
    int count, active_here, active_in_mpi;
    void *handles, *for_mpi;
    request **ours;
    bool blocks, only_looks;
    int *flag, *done_count, *indices; /* NULL where the function has none. */
    char *statuses;                   /* NULL if they are ignored. */
    int error;
    const request *failed;
} request_list;

static void fail(request_list *list, const request *it) {
    list->failed = it;
    list->error = keep_error(list->call, it->comm);
}

/* ---- Statuses ---- */

static char *status_at(const request_list *list, int index) {
    return list->statuses ? list->statuses + index * hccl_constants.status_bytes : NULL;
}

static void set_empty(char *status) {
    if (status) {
        memcpy(status, hccl_constants.empty_status, hccl_constants.status_bytes);
    }
}

/* ---- Ours ---- */

static request *active_here(const request_list *list, int index) {
    request *it = list->ours[index];
    return it && runs_here(it) ? it : NULL;
}

static bool has_ended_here(const request_list *list, int index) {
    return active_here(list, index) && hccl_has_ended(&list->ours[index]->call);
}

static void complete(request_list *list, int index, char *status) {
    request *it = list->ours[index];
    set_empty(status);
    if (!has_succeeded(it, list->ask)) {
        fail(list, it);
        set_status_error(status, list->error);
    }
    if (!list->only_looks) {
        finish_request(it);
        if (!it->is_persistent) {
            write_handle(list->handles, index, hccl_constants.null_request);
        }
    }
}

/* Returns whether all of ours have ended. */
static bool advance(const request_list *list) {
    int first = 0;
    while (first < list->count && (!active_here(list, first) || has_ended_here(list, first))) {
        first++;
    }
    bool have_ended = first == list->count || hccl_test(&list->ours[first]->call);
    for (int i = first + 1; have_ended && i < list->count; i++) {
        have_ended = !active_here(list, i) || has_ended_here(list, i);
    }
    return have_ended;
}

/* ---- MPI's ---- */

static int ask_mpi(request_list *list, mpi_function_id function, const word *arguments) {
    int error = function == CALL_Waitall && the_interposer->observes
                    ? wait_for_mpi(&(mpi_call){function, arguments}, list->for_mpi, list->count)
                    : pass_on(function, arguments);
    for (int i = 0; i < list->count && !list->only_looks; i++) {
        request *it = list->ours[i];
        hccl_handle now = read_handle(list->for_mpi, i);
        if (!it) {
            write_handle(list->handles, i, now);
        } else if (it->start_in_mpi && now == hccl_constants.null_request) {
            finish_request(it);
        }
    }
    return error;
}

static word last_argument(const request_list *list) {
    return list->call->arguments[ARITIES[list->call->function] - 1];
}

/* ---- All, any and some ---- */

/* MPI sets the errors in the statuses only if one of its own requests has failed. */
static void merge_errors(request_list *list, int mpis_error, int mpis_statuses) {
    for (int i = 0; list->failed && !mpis_error && i < mpis_statuses; i++) {
        if (list->done_count || !list->ours[i] || list->ours[i]->call.outcome != CALL_FAILED) {
            set_status_error(status_at(list, i), 0);
        }
    }
    list->error = list->failed ? hccl_constants.error_in_status : mpis_error;
}

/* Some requests of MPI's, such as those of files, advance only while they are tested. */
static bool advance_both_kinds(void *context) {
    request_list *list = context;
    bool have_ended = advance(list);
    for (int i = 0, flag; !have_ended && list->active_in_mpi && i < list->count; i++) {
        char status[sizeof hccl_constants.empty_status] __attribute__((aligned));
        word arguments[] = {read_handle(list->for_mpi, i), (word)&flag, (word)status};
        if (!is_message(arguments[0])) {
            pass_on(CALL_Request_get_status, arguments);
        }
    }
    return have_ended;
}

static void describe(void *context, wait_description *wait) {
    const request_list *list = context;
    wait->needs_only_one = list->call->function != CALL_Waitall;
    for (int i = 0; i < list->count; i++) {
        if (active_here(list, i) && !has_ended_here(list, i)) {
            add_operation(wait, operation_of_request(list->ours[i]));
        } else if (wait->needs_only_one) { /* Else it may have ended. */
            describe_request(read_handle(list->for_mpi, i), wait);
        }
    }
}

static request *first_of_ours(const request_list *list) {
    request *const *first = list->ours;
    while (!*first) {
        first++;
    }
    return *first;
}

static void complete_all(request_list *list) {
    if (!list->blocks && !(*list->flag = advance_both_kinds(list))) {
        hccl_poll_mpi();
        return;
    }
    if (list->blocks && list->active_in_mpi &&
        !await_condition(advance_both_kinds, describe, list, first_of_ours(list)->comm,
                         list->ask)) {
        fail(list, first_of_ours(list));
        return;
    }
    for (int i = 0; i < list->count; i++) {
        if (list->blocks && active_here(list, i) && !await_request(list->ours[i], list->ask)) {
            fail(list, list->ours[i]);
            return;
        }
    }
    word arguments[] = {list->count, (word)list->for_mpi,
                        list->blocks ? last_argument(list) : (word)list->flag,
                        list->call->arguments[3] /* Waitall's caller, or Testall's statuses. */};
    int error = list->active_in_mpi ? ask_mpi(list, list->call->function, arguments) : 0;
    for (int i = 0; i < list->count && (list->blocks || *list->flag); i++) {
        if (active_here(list, i)) {
            complete(list, i, status_at(list, i));
        } else if (!list->active_in_mpi) {
            set_empty(status_at(list, i));
        }
    }
    merge_errors(list, error, list->count);
}

static bool complete_any(void *context) {
    request_list *list = context;
    for (int i = 0; i < list->count; i++) {
        if (has_ended_here(list, i)) {
            complete(list, *list->indices = i, list->statuses);
            *list->flag = true;
            return true;
        }
    }
    *list->indices = hccl_constants.undefined;
    *list->flag = true;
    if (!list->active_in_mpi) {
        list->active_here ? hccl_poll_mpi() : set_empty(list->statuses);
    } else if (list->call->function == CALL_Request_get_status) {
        word arguments[] = {read_handle(list->for_mpi, 0), (word)list->flag, last_argument(list)};
        list->error = pass_on(CALL_Request_get_status, arguments);
    } else {
        word arguments[] = {list->count, (word)list->for_mpi, (word)list->indices, (word)list->flag,
                            last_argument(list)};
        list->error =
            ask_mpi(list, list->only_looks ? list->call->function : CALL_Testany, arguments);
    }
    *list->flag &= !list->active_here || *list->indices != hccl_constants.undefined;
    return *list->flag || list->error;
}

static bool complete_some(void *context) {
    request_list *list = context;
    int *done = list->done_count, error = 0;
    word arguments[] = {list->count, (word)list->for_mpi, (word)done, (word)list->indices,
                        last_argument(list)};
    *done = hccl_constants.undefined;
    if (list->active_in_mpi) {
        error = ask_mpi(list, list->only_looks ? list->call->function : CALL_Testsome, arguments);
    } else {
        hccl_poll_mpi();
    }
    *done = *done == hccl_constants.undefined && list->active_here ? 0 : *done;
    int done_by_mpi = *done;
    for (int i = 0; i < list->count; i++) {
        if (has_ended_here(list, i)) {
            list->indices[*done] = i;
            complete(list, i, status_at(list, (*done)++));
        }
    }
    merge_errors(list, error, done_by_mpi);
    return *done || error;
}

static void complete_first(request_list *list, bool (*try_once)(void *)) {
    request *first = first_of_ours(list);
    bool is_alone = list->count == 1 && list->active_here;
    if (!list->blocks) {
        /* MPI may have given up the core meanwhile, so it is worth looking again. */
        if (advance(list), !try_once(list) && advance(list)) {
            try_once(list);
        }
    } else if (is_alone ? await_request(first, list->ask) && try_once(list)
                        : await_condition(try_once, describe, list, first->comm, list->ask)) {
        return;
    } else {
        fail(list, first);
    }
}

static int complete_list(request_list *list) {
    const word *given = list->call->arguments;
    mpi_function_id function = list->call->function;
    for (int i = 0; i < list->count; i++) {
        const request *it = list->ours[i];
        hccl_handle handle = !it                                 ? read_handle(list->handles, i)
                             : it->is_active && it->start_in_mpi ? it->running
                                                                 : hccl_constants.null_request;
        write_handle(list->for_mpi, i, handle);
        list->active_in_mpi += handle != hccl_constants.null_request;
        list->active_here += active_here(list, i) != NULL;
    }
    int flag, index;
    list->ask = access_for(list->call);
    list->only_looks = only_gets_status(function);
    list->blocks = is_wait(function);
    list->statuses = last_argument(list) > 1 ? (char *)last_argument(list) : NULL;
    list->flag = list->blocks ? &flag : (int *)given[ARITIES[function] - 2];
    list->indices = &index;
    if (function == CALL_Waitall || function == CALL_Testall ||
        function == CALL_Request_get_status_all) {
        complete_all(list);
    } else if (ARITIES[function] == 5 && function != CALL_Testany &&
               function != CALL_Request_get_status_any) {
        list->done_count = (int *)given[2];
        list->indices = (int *)given[3];
        complete_first(list, complete_some);
    } else {
        list->indices = ARITIES[function] > 3 ? (int *)given[2] : &index;
        complete_first(list, complete_any);
    }
    return list->failed ? report_error(list->call, list->failed->comm, list->error) : list->error;
}

static int start_list(request_list *list) {
    int error = 0;
    for (int i = 0; i < list->count && !error; i++) {
        request *it = list->ours[i];
        word address = (word)list->handles + i * mpi.handle_bytes;
        if (it && !it->is_active && is_from_wrapped_method(list->call)) {
            recall_streams(it->call.arguments.device_work, stream_of_python_array);
        }
        if (!it) {
            error = pass_on(CALL_Start, &address);
        } else if (!start_persistent(it, access_for(list->call))) {
            error = report_failed_wait(list->call, it->comm);
        }
    }
    return error;
}

static int free_list(request_list *list) {
    free_handle(list->ours[0]);
    write_handle(list->handles, 0, hccl_constants.null_request);
    return 0;
}

/* Returns false, having done nothing, if none of them is ours. */
static bool handle_ours(const mpi_call *call, void *handles, int count, int *error) {
    word room[2 * SHORT_LIST];
    word *memory = count > SHORT_LIST ? malloc(2 * count * sizeof *room) : room;
    request_list list = {call, .count = count, .handles = handles, .ours = (request **)memory};
    bool has_ours = memory && find_requests(handles, count, list.ours);
    if (has_ours) {
        PyThreadState *lender = lend_gil(call);
        list.for_mpi = memory + count;
        *error = waits_or_tests(call->function)        ? complete_list(&list)
                 : call->function == CALL_Request_free ? free_list(&list)
                                                       : start_list(&list);
        take_back_gil(lender);
        release_requests(list.ours, count);
    }
    free(memory == room ? NULL : memory);
    return has_ours;
}

static inline int handle_list(const mpi_call *call, void *handles, int count) {
    int error;
    if (the_interposer->request_count && handle_ours(call, handles, count, &error)) {
        return error;
    }
    return is_wait(call->function) && the_interposer->observes
               ? wait_for_mpi(call, handles, count)
               : pass_on(call->function, call->arguments);
}

/* The watchdog's own tests are of unknown requests, and stay out of the profile. So do those that
   a wait makes, which would else never look stuck. */
static bool is_profiled(const void *handles, int count) {
    bool is_known = false, counts = profile_is_on && !(own_record && own_record->name);
    for (int i = 0; counts && i < count && !is_known; i++) {
        is_known = find_operation(read_handle(handles, i)) || is_listed(read_handle(handles, i));
    }
    return is_known;
}

static void profile_starts(const void *handles, int count) {
    for (int i = 0; i < count; i++) {
        const operation *what = find_operation(read_handle(handles, i));
        if (what) {
            profile_start(what);
        }
    }
}

/* MPI gives a freed handle to another request, which may pass us by. */
static int complete_and_forget(const mpi_call *call, void *handles, int count) {
    word room[SHORT_LIST];
    word *before = count > SHORT_LIST ? malloc(count * sizeof *room) : room;
    for (int i = 0; i < count; i++) {
        before ? (void)(before[i] = read_handle(handles, i))
               : forget_request(read_handle(handles, i));
    }
    int error = handle_list(call, handles, count);
    for (int i = 0; before && i < count; i++) {
        if (read_handle(handles, i) != before[i]) {
            forget_request(before[i]);
        }
    }
    if (before != room) {
        free(before);
    }
    return error;
}

/* A program that drains a long list calls Waitany once for each request. So if one of ours has
   ended, the call is made on that one alone, and the rest cost nothing. */
static int complete_or_pick(const mpi_call *call, void *handles, int count) {
    bool takes_any = call->function == CALL_Waitany || call->function == CALL_Testany;
    int *index = takes_any && the_interposer->request_count ? (int *)call->arguments[2] : NULL;
    int ended = index ? find_ended_request(handles, count) : -1;
    if (ended < 0) {
        return complete_and_forget(call, handles, count);
    }
    int error = complete_and_forget(call, (char *)handles + ended * mpi.handle_bytes, 1);
    *index = ended;
    return error;
}

int handle_requests(mpi_function_id function, const word *given) {
    const mpi_call *call = &(mpi_call){function, given};
    bool has_list = function != CALL_Wait && function != CALL_Test &&
                    function != CALL_Request_get_status && ARITIES[function] > 1;
    int count = has_list ? (int)given[0] : 1;
    void *handles = (void *)given[has_list];
    hccl_handle by_value;
    if (function == CALL_Request_get_status) {
        write_handle(handles = &by_value, 0, as_handle(given[0]));
    }
    if (function == CALL_Op_free && handles && postpone_freeing(read_handle(handles, 0))) {
        write_handle(handles, 0, hccl_constants.null_op);
        return 0;
    }
    if (function == CALL_Op_free || !handles || count <= 0) {
        return pass_on(function, given);
    }
    bool starts = function == CALL_Start || function == CALL_Startall;
    bool is_entered = is_wait(function) || is_profiled(handles, count);
    hccl_handle first = read_handle(handles, 0);
    if (waits_or_tests(function) && !is_wait(function) &&
        (find_operation(first) || is_listed(first))) {
        note_test(name_of(call), programs_caller(call));
    }
    observed_call observed = is_entered ? enter_mpi_call(call) : (observed_call){0};
    if (starts && is_entered) {
        profile_starts(handles, count);
    }
    int error = (starts ? handle_list : complete_or_pick)(call, handles, count);
    if (is_entered) {
        leave_call(observed);
    }
    return error;
}
