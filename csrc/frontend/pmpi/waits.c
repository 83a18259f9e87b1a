/* Our calls are advanced here, and MPI's function then sees each as a generalized request. So MPI
   fills in all flags, indices and statuses. */
#include "frontend/pmpi/waits.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "frontend/pmpi/requests.h"

enum { SHORT_LIST = 16, MOST_ARGUMENTS = 6 };

/* The requests of one call. */
typedef struct {
    int count;
    request **ours; /* NULL for each of MPI's. */
    word for_mpi;   /* The array that MPI gets. An inactive request of ours is null there. */
    request *first;
} request_list;

static request *running_request(const request_list *list, int index) {
    request *it = list->ours[index];
    return it && it->running != door.null_request ? it : NULL;
}

static void advance(const request_list *list, bool waits) {
    for (int i = 0; i < list->count; i++) {
        const request *it = running_request(list, i);
        if (it && waits) {
            await_call(it->comm, &it->call.call);
            hccl_note_caller(true);
        } else if (it && !hccl_has_ended(&it->call.call)) {
            hccl_test(&it->call.call);
        }
    }
}

/* Waitany and Waitsome, as tests in a loop. */
static int wait_for_some(mpi_function_id function, const word *given, const request_list *list) {
    enum { COUNT, REQUESTS, INDEX, STATUS, COUNT_DONE = INDEX };
    int error, flag = 0;
    word any[] = {given[COUNT], given[REQUESTS], given[INDEX], (word)&flag, given[STATUS]};
    for (int64_t attended = now_ns();; sched_yield()) {
        advance(list, false);
        error = function == CALL_Waitany ? pass_on(CALL_Testany, any)
                                         : pass_on(CALL_Testsome, given);
        if (error || (function == CALL_Waitany ? flag : *(int *)given[COUNT_DONE])) {
            return error;
        }
        if (now_ns() - attended > ATTENTION_INTERVAL) {
            attend(list->first->comm);
            attended = now_ns();
        }
    }
}

/* Copies back what MPI has changed. Returns the error of a call that failed. */
static int finish_completed(const request_list *list, word handles) {
    int error = 0;
    for (int i = 0; i < list->count; i++) {
        request *it = list->ours[i];
        hccl_handle now = read_handle(list->for_mpi, i);
        if (!it || !it->is_persistent) {
            write_handle(handles, i, now);
        }
        if (running_request(list, i) && now == door.null_request) {
            error = finish_request(it) ?: error;
        }
    }
    return error;
}

/* `place` is the index of the argument that has the handles. */
static int complete(mpi_function_id function, const word *arguments, int place, word handles,
                    request_list *list) {
    for (int i = 0; i < list->count; i++) {
        request *it = list->ours[i] = find_request(read_handle(handles, i));
        list->first = list->first ?: it;
        write_handle(list->for_mpi, i, it ? it->running : read_handle(handles, i));
    }
    if (!list->first) {
        return pass_on(function, arguments);
    }
    word changed[MOST_ARGUMENTS];
    memcpy(changed, arguments, ARITIES[function] * sizeof *changed);
    changed[place] = function == CALL_Request_get_status ? list->first->running : list->for_mpi;
    int error;
    if (function == CALL_Waitany || function == CALL_Waitsome) {
        error = wait_for_some(function, changed, list);
    } else {
        advance(list, function == CALL_Wait || function == CALL_Waitall);
        error = pass_on(function, changed);
    }
    return only_gets_status(function) ? error : finish_completed(list, handles) ?: error;
}

static int wait_or_test(mpi_function_id function, const word *arguments) {
    bool is_single =
        function == CALL_Wait || function == CALL_Test || function == CALL_Request_get_status;
    int count = is_single ? 1 : (int)arguments[0], place = !is_single;
    word by_value = 0, handles = arguments[place];
    if (function == CALL_Request_get_status) {
        write_handle(handles = (word)&by_value, 0, as_handle(arguments[0]));
    }
    if (count <= 0 || !handles) {
        return pass_on(function, arguments);
    }
    word room[2 * SHORT_LIST];
    word *memory = count > SHORT_LIST ? malloc(2 * count * sizeof *room) : room;
    if (!memory) {
        return hccl_call_error_handler(hccl_loaded_mpi()->comm_self, "hccl_mpi ran out of memory");
    }
    request_list list = {count, (request **)memory, (word)(memory + count), NULL};
    int error = complete(function, arguments, place, handles, &list);
    if (memory != room) {
        free(memory);
    }
    return error;
}

static int start_all(int count, word handles) {
    int error = 0;
    for (int i = 0; i < count && !error; i++) {
        request *it = find_request(read_handle(handles, i));
        word address = handles + i * hccl_loaded_mpi()->handle_bytes;
        error = it ? start_request(it) : pass_on(CALL_Start, &address);
    }
    return error;
}

/* MPI forbids it while a collective runs, so it may wait. */
static int free_request(word address) {
    request *it = find_request(read_handle(address, 0));
    if (it) {
        if (it->running != door.null_request) {
            await_call(it->comm, &it->call.call);
        }
        retire_request(it);
    }
    return pass_on(CALL_Request_free, &address);
}

int handle_requests(mpi_function_id function, const word *arguments) {
    if (waits_or_tests(function)) {
        return wait_or_test(function, arguments);
    }
    if (function == CALL_Startall && arguments[1]) {
        return start_all(arguments[0], arguments[1]);
    }
    if (function == CALL_Start && arguments[0]) {
        return start_all(1, arguments[0]);
    }
    if (function == CALL_Request_free && arguments[0]) {
        return free_request(arguments[0]);
    }
    if (function == CALL_Op_free && arguments[0] &&
        postpone_freeing(read_handle(arguments[0], 0))) {
        write_handle(arguments[0], 0, door.null_op);
        return 0;
    }
    return pass_on(function, arguments);
}
