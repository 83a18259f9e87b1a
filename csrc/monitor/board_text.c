#include "monitor/board_text.h"

#include <stdlib.h>

#include "engine/batch.h"
#include "engine/control.h"
#include "observe/json.h"
#include "observe/open_requests.h"
#include "observe/survey.h"
#include "state/lock.h"
#include "state/registry.h"

enum { MOST_TRANSFERS = 128, LARGE_TRANSFER_BYTES = 4 << 20 };

static void put_message(FILE *out, const operation *it, const observed_comm *comm) {
    bool is_any = it->peer == mpi.any_source;
    fprintf(out, ",\"peer\":%d,\"peer_in_job\":%d,\"tag\":%d", is_any ? -1 : it->peer,
            is_any ? -1 : rank_in_job(comm, it->peer), it->tag == mpi.any_tag ? -1 : it->tag);
    if (it->receiver >= 0) {
        fprintf(out, ",\"receiver_in_job\":%d", rank_in_job(comm, it->receiver));
    }
}

static void put_operations(FILE *out, const operation *operations, int count) {
    fputc('[', out);
    for (int i = 0; i < count; i++) {
        const operation *it = &operations[i];
        const observed_comm *comm = follow(it->on);
        put_comma(out, i);
        fprintf(out, "{\"kind\":%d,\"nbytes\":%ld,\"name\":", it->kind, it->bytes);
        put_string(out, it->name ?: "");
        fputs(",\"comm\":", out);
        put_comm(out, comm);
        if (it->kind == AWAITS_SENDER || it->kind == AWAITS_RECEIVER) {
            put_message(out, it, comm);
        } else if (it->kind == AWAITS_ALL) {
            fprintf(out, ",\"number\":%lu", it->sequence);
        } else if (it->kind == AWAITS_QUEUE) {
            hccl_signature of = it->signature;
            fprintf(out, ",\"number\":%lu,\"signature\":[%d,%ld,%d,%d,%d]", it->queue,
                    of.collective, of.count, of.dtype, of.op, of.root);
        }
        fputc('}', out);
    }
    fputc(']', out);
}

/* The communicator of a call inside MPI cannot go while this has the mutex. */
static wait_description describe(thread_record *thread) {
    wait_description wait = {0};
    pthread_mutex_lock(&observed_mutex);
    uint64_t serial = thread->serial;
    operation in_mpi = {thread->kind, .name = thread->name, .sequence = thread->sequence};
    const observed_comm *comm = thread->comm;
    if (is_described(thread)) {
        wait = thread->wait;
    } else if (thread->in_mpi_serial == serial && thread->serial == serial) {
        in_mpi.on = refer_to(comm);
        add_operation(&wait, in_mpi);
    }
    pthread_mutex_unlock(&observed_mutex);
    return wait;
}

static void put_wait(FILE *out, thread_record *thread) {
    wait_description wait = describe(thread);
    int64_t now = now_ns(), since = wait.since_ns ?: thread->seen.since_ns;
    fprintf(out, ",\"waited_ms\":%ld,\"is_polled\":%d,\"needs_only_one\":%d,\"count\":%d,",
            (now - since) / MILLISECOND, wait.is_polled, wait.needs_only_one, wait.count);
    fprintf(out, "\"nbytes\":%ld,\"frames\":[", wait.bytes);
    for (int i = 0; i < wait.frame_count; i++) {
        put_comma(out, i);
        put_code_address(out, (uintptr_t)wait.frames[i]);
    }
    fputs("],\"operations\":", out);
    pthread_mutex_lock(&observed_mutex);
    put_operations(out, wait.operations, smaller(wait.count, MOST_OPERATIONS));
    fputs(",\"unreceived\":", out);
    put_operations(out, wait.unreceived, wait.unreceived_count);
    pthread_mutex_unlock(&observed_mutex);
}

void put_threads(FILE *out) {
    fputc('[', out);
    int count = 0;
    for (thread_record *each = thread_records; each; each = each->next) {
        const char *name = each->name, *last_name = each->last_name;
        if (!last_name) {
            continue;
        }
        put_comma(out, count++);
        fprintf(out, "{\"ident\":%lu,\"is_in_call\":%d,\"name\":", (unsigned long)each->thread,
                name != NULL);
        put_string(out, name ?: last_name);
        fprintf(out, ",\"is_testing\":%d,\"caller\":", each->seen.only_tests);
        put_code_address(out, each->caller);
        if (name) {
            put_wait(out, each);
        }
        fputc('}', out);
    }
    fputc(']', out);
}

/* Their threads may be writing them. A torn one does no harm, as its pointers stay valid. */
__attribute__((no_sanitize("thread"))) static int list_transfers(operation *found, int room) {
    int count = 0;
    for (int set = 0; set < 1 << REQUEST_SET_BITS; set++) {
        for (int way = 0; way < REQUEST_WAYS && count < room; way++) {
            if (open_requests[set].handles[way]) {
                found[count] = open_requests[set].operations[way];
                count += found[count].bytes >= LARGE_TRANSFER_BYTES;
            }
        }
    }
    return count;
}

void put_open_transfers(FILE *out) {
    operation found[MOST_TRANSFERS];
    int count = list_transfers(found, MOST_TRANSFERS);
    pthread_mutex_lock(&observed_mutex);
    put_operations(out, found, count);
    pthread_mutex_unlock(&observed_mutex);
}

void put_collective_calls(FILE *out) {
    fputc('[', out);
    pthread_mutex_lock(&observed_mutex);
    int index = 0;
    for (observed_place place = {0}; next_observed(&place);) {
        put_comma(out, index++);
        fprintf(out, "[%lu,%lu]", place.comm->id, (uint64_t)place.comm->collective_calls);
    }
    pthread_mutex_unlock(&observed_mutex);
    fputc(']', out);
}

/* It is null where the call may end by itself. */
static void put_awaited(FILE *out, hccl_comm *comm) {
    int size = comm->settings.size, count = 0;
    bool *awaited = calloc(2, size);
    int *ranks = malloc(size * sizeof *ranks);
    if (awaited && ranks && comm->settings.fabric == job_fabric() && !comm->in_user_op) {
        hccl_list_awaited(comm, awaited);
        hccl_list_batch_peers(comm, awaited, awaited + size);
        for (int peer = 0; peer < size; peer++) {
            ranks[count] = comm->settings.peers[peer].rank;
            count += awaited[peer];
        }
    }
    count ? put_ranks(out, ranks, count) : put_string(out, NULL);
    free(awaited);
    free(ranks);
}

void put_queues(FILE *out) {
    fputc('[', out);
    engine_lock();
    int count = 0;
    for (hccl_comm *comm = registry.busy_comms; comm; comm = comm->next_busy) {
        put_comma(out, count++);
        fprintf(out, "[%lu,%lu,", comm->journal.key, comm->journal.started);
        /* Its claimant is changing the transfers without the lock. */
        comm->is_claimed ? put_string(out, NULL) : put_awaited(out, comm);
        fputc(']', out);
    }
    engine_unlock();
    fputc(']', out);
}
