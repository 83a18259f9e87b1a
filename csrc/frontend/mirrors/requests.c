#include "frontend/mirrors/requests.h"

#include <pthread.h>
#include <stdlib.h>

#include "frontend/mirrors/proxy.h"
#include "mpi/calls.h"
#include "mpi/pmpi.h"

enum { BUCKETS = 256, SHORT_LIST = 8 };

/* A call is taken out while MPI works on its request, since MPI may free the handle and give it to
   another thread at once. */
static struct {
    pthread_mutex_t mutex;
    mirrored_call *listed[BUCKETS];
    mirrored_call *_Atomic orphans; /* The program has freed their requests before their end. */
    atomic_long listed_count;
} table = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* ---- The table ---- */

static mirrored_call **bucket_for(hccl_handle handle) {
    return &table.listed[mix(0, handle) % BUCKETS];
}

static void list(mirrored_call *it) {
    pthread_mutex_lock(&table.mutex);
    it->next = *bucket_for(it->handle);
    *bucket_for(it->handle) = it;
    table.listed_count++;
    pthread_mutex_unlock(&table.mutex);
}

/* Returns whether it has found any. */
static bool take_out(const void *handles, int count, mirrored_call **found) {
    int taken = 0;
    pthread_mutex_lock(&table.mutex);
    for (int i = 0; i < count; i++) {
        hccl_handle handle = read_handle(handles, i);
        mirrored_call **link = bucket_for(handle);
        while (*link && (*link)->handle != handle) {
            link = &(*link)->next;
        }
        if ((found[i] = *link)) {
            *link = found[i]->next;
            taken++;
        }
    }
    table.listed_count -= taken;
    pthread_mutex_unlock(&table.mutex);
    return taken;
}

/* Returns an error code. */
static int complete(mirrored_call *it, const void *status) {
    return deliver_mirrors(it, status)
               ? 0
               : report_device_failure(it->function, mpi.comm_self); /* Its own may be gone. */
}

/* ---- Freed requests ---- */

static void adopt(mirrored_call *it) {
    pthread_mutex_lock(&table.mutex);
    it->next = table.orphans;
    table.orphans = it;
    pthread_mutex_unlock(&table.mutex);
}

/* It is still listed only if the program has passed us by. */
static int note_freed_proxy(mirrored_call *it) {
    hccl_handle handle = it->handle;
    if (take_out(narrow(&handle), 1, &it)) {
        adopt(it);
    }
    return 0;
}

static void tend_orphans(void) {
    pthread_mutex_lock(&table.mutex);
    mirrored_call *it = atomic_exchange(&table.orphans, NULL);
    pthread_mutex_unlock(&table.mutex);
    for (mirrored_call *next; it; it = next) {
        next = it->next;
        mpi_status status;
        hccl_handle handle = it->in_mpi;
        int has_ended = false, error = PMPI(Test, narrow(&handle), &has_ended, &status);
        if (!has_ended && !error) {
            adopt(it);
            continue;
        }
        if (!error) {
            complete(it, &status);
        }
        if (read_handle(&handle, 0) != hccl_constants.null_request) {
            PMPI(Request_free, &handle);
        }
        free_mirrored_call(it);
    }
}

/* ---- Waits and tests ---- */

/* One call's requests. */
typedef struct {
    mpi_function_id function;
    word arguments[5];
    void *handles;
    int count;
    mirrored_call **mirrored;
    char *statuses; /* Ours, if the program ignores them. */
} request_list;

static bool ends_some(mpi_function_id function) {
    return function == CALL_Waitsome || function == CALL_Testsome ||
           function == CALL_Request_get_status_some;
}

static bool ends_any(mpi_function_id function) {
    return function == CALL_Waitany || function == CALL_Testany ||
           function == CALL_Request_get_status_any;
}

/* `place` is that of its status. Returns an error code. */
static int complete_at(const request_list *list, int index, int place, int mpis_error) {
    mirrored_call *it = 0 <= index && index < list->count ? list->mirrored[index] : NULL;
    const char *status = list->statuses + place * hccl_constants.status_bytes;
    int error = mpis_error, class = 0;
    if (it && mpis_error && !PMPI(Error_class, mpis_error, &class) &&
        class == hccl_constants.error_in_status) {
        memcpy(&error, status + hccl_constants.status_error_offset, sizeof error);
    }
    return it && !error ? complete(it, status) : 0;
}

static int complete_ended(const request_list *list, int mpis_error) {
    mpi_function_id function = list->function;
    const word *given = list->arguments;
    int error = 0;
    if (ends_some(function)) {
        for (int place = 0; place < smaller(*(int *)given[2], list->count); place++) {
            error = complete_at(list, ((int *)given[3])[place], place, mpis_error) ?: error;
        }
    } else if (!is_wait(function) && !mpis_error && !*(int *)given[ARITIES[function] - 2]) {
        return 0;
    } else if (ends_any(function)) {
        error = complete_at(list, *(int *)given[2], 0, mpis_error);
    } else {
        for (int i = 0; i < list->count; i++) {
            error = complete_at(list, i, i, mpis_error) ?: error;
        }
    }
    return error;
}

static int wait_or_test(request_list *list) {
    word *statuses = &list->arguments[ARITIES[list->function] - 1];
    if (*statuses <= 1) {
        *statuses = (word)list->statuses;
    }
    list->statuses = (char *)*statuses;
    int error = call_mpi(list->function, list->arguments);
    return complete_ended(list, error) ?: error;
}

static int start(const request_list *list) {
    for (int i = 0; i < list->count; i++) {
        mirrored_call *it = list->mirrored[i];
        if (it && it->is_persistent && !it->is_active && !prepare_mirrors(it)) {
            end_job_for_device_failure(list->function);
        }
    }
    int error = call_mpi(list->function, list->arguments);
    for (int i = 0; i < list->count && !error; i++) {
        if (list->mirrored[i]) {
            list->mirrored[i]->is_active = true;
        }
    }
    return error;
}

static int free_request(request_list *list) {
    if (!list->mirrored[0]->is_active) {
        return call_mpi(list->function, list->arguments);
    }
    free_proxy(list->mirrored[0]);
    adopt(list->mirrored[0]);
    list->mirrored[0] = NULL;
    write_handle(list->handles, 0, hccl_constants.null_request);
    return 0;
}

static int handle_list(request_list *it) {
    for (int i = 0; i < it->count; i++) {
        if (it->mirrored[i]) {
            write_handle(it->handles, i, it->mirrored[i]->in_mpi);
        }
    }
    if (it->function == CALL_Request_get_status) {
        it->arguments[0] = it->mirrored[0]->in_mpi;
    }
    int error = waits_or_tests(it->function)        ? wait_or_test(it)
                : it->function == CALL_Request_free ? free_request(it)
                                                    : start(it);
    for (int i = 0; i < it->count; i++) {
        mirrored_call *each = it->mirrored[i];
        if (each && read_handle(it->handles, i) == each->in_mpi) {
            write_handle(it->handles, i, each->handle);
            list(each);
        } else if (each) {
            free_proxy(each);
            free_mirrored_call(each);
        }
    }
    return error;
}

static int look_for_mirrors(mpi_function_id function, const word *given) {
    bool has_list = function != CALL_Wait && function != CALL_Test &&
                    function != CALL_Request_get_status && ARITIES[function] > 1;
    request_list list = {function, .handles = (void *)given[has_list],
                         .count = has_list ? (int)given[0] : 1};
    hccl_handle by_value = as_handle(given[0]);
    if (function == CALL_Request_get_status) {
        list.handles = narrow(&by_value);
    }
    if (!list.handles || list.count <= 0) {
        return call_mpi(function, given);
    }
    size_t bytes_for_each = sizeof(mpi_status) + sizeof(void *);
    word room[SHORT_LIST * bytes_for_each / sizeof(word)];
    void *memory = list.count > SHORT_LIST ? malloc(list.count * bytes_for_each) : room;
    if (!memory) {
        refuse_for_memory();
        return report_refusal_on(mpi.comm_self);
    }
    memcpy(list.arguments, given, ARITIES[function] * sizeof(word));
    list.mirrored = memory;
    list.statuses = (char *)(list.mirrored + list.count);
    int error = take_out(list.handles, list.count, list.mirrored) ? handle_list(&list)
                                                                  : call_mpi(function, given);
    free(memory == room ? NULL : memory);
    return error;
}

static int handle_requests(mpi_function_id function, const word *given) {
    int error = table.listed_count ? look_for_mirrors(function, given) : call_mpi(function, given);
    if (table.orphans) {
        tend_orphans();
    }
    return error;
}

/* Not before the first mirrored request, so that other programs' waits pay nothing. */
static void take_requests(void) {
    for (mpi_function_id function = CALL_Wait; function <= CALL_Request_free; function++) {
        the_interposer->divert(function, handle_requests);
    }
}

/* ---- Calls ---- */

/* MPIs give one handle to all calls that end at once, except for receives. */
static bool has_ended_at_once(const mirrored_call *it) {
    mpi_status status;
    int has_ended = false;
    return !it->is_persistent && !it->goes_by_status &&
           !PMPI(Request_get_status, it->in_mpi, &has_ended, &status) && has_ended;
}

int run_mirrored(mirrored_call *it, call_form form, bool has_status) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!it->work) { /* No buffer was on a device after all. */
        int error = call_mpi(it->function, it->arguments);
        free_mirrored_call(it);
        return error;
    }
    mpi_status own;
    word *last = &it->arguments[ARITIES[it->function] - 1];
    if (has_status && *last <= 1) {
        *last = (word)&own;
    }
    if (table.orphans) {
        tend_orphans();
    }
    it->is_active = !it->is_persistent;
    if (it->is_active && !prepare_mirrors(it)) {
        end_job_for_device_failure(it->function);
    }
    int error = call_mpi(it->function, it->arguments);
    if (!error && form != BLOCKING_FORM) {
        it->in_mpi = read_handle((void *)*last, 0);
        if (!has_ended_at_once(it)) {
            if (!make_proxy(it, note_freed_proxy)) {
                end_job_for_device_failure(it->function);
            }
            write_handle((void *)*last, 0, it->handle);
            pthread_once(&once, take_requests);
            list(it);
            return 0;
        }
    }
    if (!error && !deliver_mirrors(it, (void *)*last)) {
        error = report_device_failure(it->function, it->comm);
    }
    free_mirrored_call(it);
    return error;
}
