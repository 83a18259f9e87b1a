#include "frontend/pmpi/requests.h"

#include <pthread.h>
#include <stdlib.h>

enum { BUCKET_BITS = 10 };

static struct {
    pthread_mutex_t mutex;
    request *_Atomic buckets[1 << BUCKET_BITS];
    request *unattended;
} table = {.mutex = PTHREAD_MUTEX_INITIALIZER};

request *new_request(served_comm *comm) {
    request *it = calloc(1, sizeof *it);
    if (it) {
        comm->owners++;
        it->comm = comm;
        it->running = door.null_request;
        it->call.call.comm = comm->session->comm;
        it->call.call.nonblocking = it->call.call.reports_own_failure = true;
        it->call.call.engine = comm->session->settings->nonblocking_engine;
    }
    return it;
}

static void keep_plan(request *it) {
    if ((it->owns_plan = it->call.plan)) {
        it->call.plan->owners++;
    }
}

void discard_request(request *it) {
    if (it->op_was_freed && !postpone_freeing(it->call.op)) {
        pass_on(CALL_Op_free, (word[]){(word)&it->call.op_for_mpi});
    }
    if (it->kept_datatype) {
        hccl_free_datatype(it->kept_datatype);
    }
    hccl_release_request(it->grequest);
    release_plan(it->owns_plan ? it->call.plan : NULL);
    release_call(&it->call);
    release_served(it->comm);
    free(it);
}

/* ---- The table ---- */

static request *_Atomic *bucket_for(hccl_handle handle) {
    return &table.buckets[bucket_of(handle, BUCKET_BITS)];
}

/* MPI may give a freed handle to another thread before its last owner has retired it. */
static bool has_handle(const request *it, hccl_handle handle) {
    return it->handle == handle && !(it->grequest && hccl_request_was_freed(it->grequest));
}

request *find_request(hccl_handle handle) {
    if (!*bucket_for(handle)) {
        return NULL;
    }
    pthread_mutex_lock(&table.mutex);
    request *it = *bucket_for(handle);
    while (it && !has_handle(it, handle)) {
        it = it->next;
    }
    pthread_mutex_unlock(&table.mutex);
    return it;
}

void retire_request(request *it) {
    pthread_mutex_lock(&table.mutex);
    request *before = *bucket_for(it->handle);
    while (before != it && before->next != it) {
        before = before->next;
    }
    if (before == it) {
        *bucket_for(it->handle) = it->next;
    } else {
        before->next = it->next;
    }
    door_interposer->request_count--;
    pthread_mutex_unlock(&table.mutex);
    discard_request(it);
}

bool postpone_freeing(hccl_handle op) {
    bool is_needed = false;
    pthread_mutex_lock(&table.mutex);
    for (int i = 0; op != door.null_op && i < 1 << BUCKET_BITS; i++) {
        for (request *it = table.buckets[i]; it; it = it->next) {
            it->op_was_freed |= it->call.op == op;
            is_needed |= it->call.op == op;
        }
    }
    pthread_mutex_unlock(&table.mutex);
    return is_needed;
}

/* ---- Running ---- */

int start_request(request *it) {
    if (it->running != door.null_request) {
        return report_error(it->comm, "the request is active, expected a wait before the start");
    }
    return hccl_submit(&(hccl_call *){&it->call.call}, 1, &it->running)
               ? 0
               : report_error(it->comm, "MPI could not make a request");
}

int publish_request(request *it, bool is_persistent, word address) {
    keep_plan(it);
    it->is_persistent = is_persistent;
    /* The program may free the datatype that its op is called with. */
    const hccl_datatype *type = it->call.call.arguments.user_datatype;
    int error =
        type && !type->predefined ? hccl_keep_datatype(type->handle, &it->kept_datatype) : 0;
    error = error ?: is_persistent ? hccl_make_idle_request(&it->handle) : start_request(it);
    if (error) {
        discard_request(it);
        return error;
    }
    if (!is_persistent) {
        it->handle = it->running;
        it->grequest = hccl_hold_request(&it->call.call);
    }
    write_handle(address, 0, it->handle);
    pthread_mutex_lock(&table.mutex);
    it->next = *bucket_for(it->handle);
    *bucket_for(it->handle) = it;
    door_interposer->request_count++;
    pthread_mutex_unlock(&table.mutex);
    return 0;
}

int finish_request(request *it) {
    it->running = door.null_request;
    int error = outcome_of(it->comm, &it->call.call);
    if (!it->is_persistent) {
        retire_request(it);
    }
    return error;
}

/* Each such start discards the earlier ones that have ended. */
void start_unattended(request *it) {
    keep_plan(it);
    hccl_submit(&(hccl_call *){&it->call.call}, 1, NULL);
    request *ended = NULL;
    pthread_mutex_lock(&table.mutex);
    it->next = table.unattended;
    table.unattended = it;
    for (request **link = &table.unattended, *each; (each = *link);) {
        if (hccl_has_ended(&each->call.call)) {
            *link = each->next;
            each->next = ended;
            ended = each;
        } else {
            link = &each->next;
        }
    }
    pthread_mutex_unlock(&table.mutex);
    for (request *next; ended; ended = next) {
        next = ended->next;
        discard_request(ended);
    }
}
