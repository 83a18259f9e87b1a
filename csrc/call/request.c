#include "call/request.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "call/ops.h"
#include "call/wait.h"
#include "device/queued_work.h"
#include "engine/engine.h"
#include "engine/finalize.h"
#include "engine/lifecycle.h"
#include "mpi/calls.h"
#include "mpi/pmpi.h"

enum { BUCKET_BITS = 12, BUCKETS = 1 << BUCKET_BITS, LOOKS_FOR_EACH_CALL = 8 };

static struct {
    pthread_mutex_t mutex;
    request *listed[BUCKETS];
    atomic_int listed_counts[BUCKETS]; /* So that the program's own requests need no mutex. */
    request *unused;                   /* They have no user, but may still be needed. */
    _Atomic size_t unused_count, looks;
} table = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* ---- Handles ---- */

static int hash_of(hccl_handle handle) { return index_of_handle(handle, BUCKET_BITS); }
static request **bucket_for(hccl_handle handle) { return &table.listed[hash_of(handle)]; }

/* Needs the mutex. Returns whether it was listed. */
static bool unlist(request *it) {
    bool was_listed = it->is_listed;
    if (was_listed) {
        request **link = bucket_for(it->handle);
        while (*link != it) {
            link = &(*link)->next;
        }
        *link = it->next;
        it->is_listed = false;
        --*watched_handles;
        table.listed_counts[hash_of(it->handle)]--;
    }
    return was_listed;
}

/* A wait that passed us by has freed the handle, and MPI may have given it to another request. */
static bool is_stale(const request *it) { return hccl_request_was_freed(it->grequest); }

static void list(request *it, hccl_handle handle, struct mpi_grequest *grequest) {
    hccl_release_request(it->grequest);
    it->grequest = grequest;
    it->handle = handle;
    pthread_mutex_lock(&table.mutex);
    request **bucket = bucket_for(handle), *stale = *bucket;
    while (stale && !(stale->handle == handle && stale->is_kept_by_handle && is_stale(stale))) {
        stale = stale->next;
    }
    if (stale) {
        unlist(stale);
    }
    it->next = *bucket;
    *bucket = it;
    it->is_listed = true;
    it->uses += it->is_kept_by_handle;
    ++*watched_handles;
    table.listed_counts[hash_of(handle)]++;
    pthread_mutex_unlock(&table.mutex);
    if (stale) {
        release_request(stale);
    }
}

bool is_listed(hccl_handle handle) { return table.listed_counts[hash_of(handle)]; }

static int first_listed(const void *handles, int count) {
    int first = 0;
    for (hccl_handle null = hccl_constants.null_request; first < count; first++) {
        hccl_handle handle = read_handle(handles, first);
        if (handle != null && is_listed(handle)) {
            break;
        }
    }
    return first;
}

/* Needs the mutex. */
static request *look_up(hccl_handle handle) {
    request *it = handle == hccl_constants.null_request ? NULL : *bucket_for(handle);
    while (it && (it->handle != handle || is_stale(it))) {
        it = it->next;
    }
    return it;
}

int find_requests(const void *handles, int count, request **found) {
    if (first_listed(handles, count) == count) {
        return 0;
    }
    int ours = 0;
    pthread_mutex_lock(&table.mutex);
    for (int i = 0; i < count; i++) {
        if ((found[i] = look_up(read_handle(handles, i)))) {
            found[i]->uses++;
            ours++;
        }
    }
    pthread_mutex_unlock(&table.mutex);
    return ours;
}

int find_ended_request(const void *handles, int count) {
    int index = first_listed(handles, count);
    if (index < count) {
        pthread_mutex_lock(&table.mutex);
        for (; index < count; index++) {
            const request *it = look_up(read_handle(handles, index));
            if (it && runs_here(it) && hccl_has_ended(&it->call)) {
                break;
            }
        }
        pthread_mutex_unlock(&table.mutex);
    }
    return index < count ? index : -1;
}

void free_handle(request *it) {
    pthread_mutex_lock(&table.mutex);
    bool was_listed = unlist(it);
    it->uses -= was_listed && it->is_kept_by_handle; /* The caller has another. */
    pthread_mutex_unlock(&table.mutex);
    if (was_listed && !is_stale(it) && !hccl_has_finalized()) {
        PMPI(Request_free, narrow(&(hccl_handle){it->handle}));
    }
}

/* ---- Lifetime ---- */

request *new_request(communicator *comm, bool needs_gil) {
    request *it = malloc(sizeof *it); /* Unlike calloc, it uses the thread's cache. */
    if (!it) {
        refuse_for_memory();
        return NULL;
    }
    it->call = (hccl_call){0};
    memset(&it->uses, 0, sizeof *it - offsetof(request, uses));
    it->key = 0;
    begin_blocking_request(it, use_communicator(comm), needs_gil);
    it->may_borrow_plan = false;
    it->uses = 1;
    it->is_kept_by_handle = !needs_gil;
    return it;
}

void note_caller(request *it, bool waited_here) {
    if (it->awaits_caller) {
        hccl_note_caller(waited_here);
    }
    if (profile_is_on && waited_here) {
        profile_runs_here(0);
    }
    it->awaits_caller = false;
}

/* It does not nest: each event of a stream holds the one before, and the chain can be very long. */
static void destroy(void *first) {
    static _Thread_local struct {
        request *next;
        bool is_running;
    } doomed;
    request *it = first;
    it->next = doomed.next;
    doomed.next = it;
    if (doomed.is_running) {
        return;
    }
    doomed.is_running = true;
    while ((it = doomed.next)) {
        doomed.next = it->next;
        note_caller(it, false);
        release_held(&it->held);
        hccl_release_request(it->grequest);
        release_communicator(it->comm);
        free(it);
    }
    doomed.is_running = false;
}

/* MPI may use a failed call's buffers until the communicator has drained, and a GPU until it has
   been resumed. */
static bool is_needed(const request *it) {
    const hccl_call *call = &it->call;
    if (!hccl_has_ended(call)) {
        return true;
    }
    return call->outcome == CALL_FAILED && call->began && it->key == hccl_comm_key(call->comm) &&
           (!call->comm->has_drained || hccl_host_has_devices());
}

/* Needs the mutex. */
static void keep_unused(request *it) {
    it->next = table.unused;
    table.unused = it;
    table.unused_count++;
}

static void destroy_in_its_time(request *it) {
    it->needs_gil ? python.with_gil(destroy, it) : destroy(it);
}

void release_requests(request **requests, int count) {
    int ended = 0;
    pthread_mutex_lock(&table.mutex);
    for (int i = 0; i < count; i++) {
        request *it = requests[i];
        if (it && !--it->uses) {
            unlist(it); /* MPI keeps the handle, as it would its own: C code may still have it. */
            is_needed(it) ? keep_unused(it) : (void)(requests[ended++] = it);
        }
    }
    pthread_mutex_unlock(&table.mutex);
    for (int i = 0; i < ended; i++) {
        destroy_in_its_time(requests[i]);
    }
    /* So many calls pay for a sweep that its cost for each stays bounded. */
    if (table.unused_count && (table.looks += LOOKS_FOR_EACH_CALL) >= table.unused_count) {
        release_ended_requests();
    }
}

void release_ended_requests(void) {
    request *ended = NULL;
    pthread_mutex_lock(&table.mutex);
    request *it = table.unused;
    table.unused = NULL;
    table.unused_count = table.looks = 0;
    for (request *next; it; it = next) {
        next = it->next;
        if (is_needed(it)) {
            keep_unused(it);
        } else {
            it->next = ended;
            ended = it;
        }
    }
    pthread_mutex_unlock(&table.mutex);
    for (request *next; ended; ended = next) {
        next = ended->next;
        destroy_in_its_time(ended);
    }
}

void end_blocking_request(request *it) {
    request *kept = is_needed(it) ? new_request(it->comm, it->needs_gil) : NULL;
    if (kept) {
        kept->call = it->call;
        kept->key = it->key;
        move_held(&kept->held, &it->held);
        release_request(kept);
    }
    release_held(&it->held);
}

/* ---- Running ---- */

static hccl_call *address_call(request *it, bool nonblocking) {
    hccl_call *call = &it->call;
    const hccl_comm_settings *settings = it->comm->settings;
    call->comm = it->comm->queue;
    call->nonblocking = nonblocking;
    call->engine = nonblocking ? settings->nonblocking_engine : settings->blocking_engine;
    it->key = hccl_comm_key(call->comm);
    return call;
}

/* There is room for it, since a recalled call holds only its two buffers and datatypes. */
static void hold_borrowed_plan(request *it) {
    if (it->borrowed_plan) {
        it->borrowed_plan->uses++;
        hold(&it->held, release_plan, it->borrowed_plan);
        it->borrowed_plan = NULL;
    }
}

bool recall_request(request *it, const call_key *key) {
    bool is_recalled = (it->borrowed_plan = recall_call(it->comm, key, &it->call, &it->held));
    if (!it->may_borrow_plan) {
        hold_borrowed_plan(it);
    }
    return is_recalled;
}

bool submit_if_small(request *it) {
    hccl_call *call = address_call(it, false);
    bool is_started = call->plan && hccl_submit_small(call);
    if (!is_started || call->outcome != CALL_DONE) {
        hold_borrowed_plan(it);
    }
    return is_started;
}

static void profile_request(const request *it) {
    if (profile_is_on && !it->reason) {
        profile_runs_here(it->call.arguments.bytes);
    }
}

static void mark_device_work(const hccl_call *call) {
    if (call->arguments.device_work) {
        mark_queued_work(call->arguments.device_work);
        device_counts.run_here++;
    }
}

bool run_request(request *it, python_access *ask) {
    hccl_call *call = &it->call;
    profile_request(it);
    mark_device_work(call);
    if (!submit_if_small(it)) {
        hccl_submit(&call, 1, NULL);
    }
    return call->outcome == CALL_DONE || (await_request(it, ask) && has_succeeded(it, ask));
}

bool start_requests(request *const *requests, int count, bool gets_handle, python_access *ask) {
    if (!is_ready(requests[0]->comm, ask)) {
        return false;
    }
    hccl_call *one, **calls = count == 1 ? &one : malloc(count * sizeof *calls);
    for (int i = 0; calls && i < count; i++) {
        note_caller(requests[i], false);
        requests[i]->awaits_caller = requests[i]->is_active = true;
        calls[i] = address_call(requests[i], true);
        profile_request(requests[i]);
        mark_device_work(calls[i]);
    }
    hccl_handle handle;
    bool submitted = calls && hccl_submit(calls, count, gets_handle ? &handle : NULL);
    free(count == 1 ? NULL : calls);
    if (submitted && gets_handle) {
        list(requests[count - 1], handle, hccl_hold_request(&requests[count - 1]->call));
    }
    return submitted || refuse_for_memory();
}

/* The handle is a generalized request that has ended. So MPI's own MPI_Start refuses it, and its
   waits fail while the call is active. */
bool make_persistent(request *it) {
    mpi_grequest *grequest = mpi_start_grequest();
    if (!grequest) {
        return refuse_for_memory();
    }
    grequest->owners++;
    mpi_complete_grequest(grequest, false);
    it->is_persistent = true;
    forget_streams(it->call.arguments.device_work);
    list(it, grequest->handle, grequest);
    return true;
}

bool start_persistent(request *it, python_access *ask) {
    if (!it->is_persistent || it->is_active) {
        return refuse(HCCL_BAD_REQUEST, it->is_persistent
                                            ? "the request is active, expected Wait first"
                                            : "the request is not a persistent one");
    }
    it->is_active = it->start_in_mpi ? it->start_in_mpi(it) : start_requests(&it, 1, false, ask);
    it->grequest->error = it->is_active ? hccl_constants.error_classes[HCCL_BAD_REQUEST] : 0;
    return it->is_active;
}

void finish_request(request *it) {
    note_caller(it, true);
    it->is_active = false;
    if (it->is_persistent) {
        it->grequest->error = 0;
    } else {
        free_handle(it);
    }
}
