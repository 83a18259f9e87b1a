#include "observe/threads.h"

#include <execinfo.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/common.h"
#include "mpi/calls.h"
#include "mpi/pmpi.h"
#include "observe/board.h"
#include "observe/signal_report.h"

enum { MOST_PROBED_COMMS = 32 };

thread_record *_Atomic thread_records;
_Thread_local thread_record *own_record;
struct main_thread main_thread;
_Atomic bool may_probe_all_comms;

static pthread_key_t end_of_thread;

static void give_up_record(void *record) {
    own_record = NULL;
    if (is_main_thread()) {
        main_thread.pointer = 0;
    }
    ((thread_record *)record)->name = ((thread_record *)record)->last_name = NULL;
    ((thread_record *)record)->id = 0;
}

static void make_key(void) { pthread_key_create(&end_of_thread, give_up_record); }

thread_record *make_own_record(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static thread_record unlisted;
    pthread_once(&once, make_key);
    int id = syscall(SYS_gettid);
    thread_record *record = thread_records;
    while (record && !atomic_compare_exchange_strong(&record->id, &(int){0}, id)) {
        record = record->next;
    }
    if (!record) {
        if (!(record = calloc(1, sizeof *record))) {
            return &unlisted;
        }
        record->id = id;
        record->next = thread_records;
        while (!atomic_compare_exchange_weak(&thread_records, &record->next, record)) {
        }
    }
    record->thread = pthread_self();
    pthread_setspecific(end_of_thread, record);
    if (id == getpid()) {
        main_thread.record = record;
        main_thread.pointer = thread_pointer();
    }
    return own_record = record;
}

void end_lasting_call(thread_record *thread) {
    thread->has_lasted = may_probe_all_comms = false;
    withdraw_signal_report();
}

/* ---- Waits that last ---- */

static void probe(wait_description *wait, hccl_handle handle, int peer) {
    mpi_status status;
    int found = 0, bytes = 0;
    if (wait->unreceived_count < MOST_UNRECEIVED &&
        !PMPI(Iprobe, peer, mpi.any_tag, handle, &found, &status) && found) {
        PMPI(Get_count, &status, mpi.byte, &bytes);
        wait->unreceived[wait->unreceived_count++] =
            (operation){AWAITS_RECEIVER,
                        refer_to(find_observed(OBJECT_COMM, handle)),
                        "",
                        larger(bytes, 0),
                        {{source_in(&status), tag_in(&status), -1}}};
    }
}

/* A send with the wrong tag or communicator may have ended long ago, so only MPI knows of it. */
static void find_unreceived(wait_description *wait) {
    hccl_handle handles[MOST_PROBED_COMMS];
    comm_reference comms[MOST_PROBED_COMMS];
    int count = borrow_usable_comms(handles, comms, MOST_PROBED_COMMS);
    for (int i = 0; i < count; i++) {
        bool is_safe = may_probe_all_comms || handles[i] == job_comm();
        for (int k = 0; k < smaller(wait->count, MOST_OPERATIONS); k++) {
            const operation *each = &wait->operations[k];
            if (each->kind == AWAITS_SENDER && follow(each->on) && each->on.comm == comms[i].comm) {
                probe(wait, handles[i], each->peer >= 0 ? each->peer : mpi.any_source);
                is_safe = true;
            }
        }
        if (is_safe) {
            probe(wait, handles[i], mpi.any_source);
        }
    }
    give_comms_back(comms, count);
}

void publish_wait(wait_description *wait) {
    thread_record *thread = own_record;
    if (!thread || !thread->name) {
        return;
    }
    bool is_new = thread->described_serial != thread->serial;
    if (wait->is_polled && thread->has_lasted) {
        find_unreceived(wait);
    }
    if (wait->is_polled && is_new) {
        wait->frame_count = backtrace(wait->frames, MOST_FRAMES);
    }
    pthread_mutex_lock(&observed_mutex);
    if (!is_new) {
        wait->since_ns = thread->wait.since_ns;
        wait->frame_count = thread->wait.frame_count;
        __builtin_memcpy(wait->frames, thread->wait.frames, sizeof wait->frames);
    }
    thread->wait = *wait;
    thread->described_serial = thread->serial;
    pthread_mutex_unlock(&observed_mutex);
    if (wait->is_polled) {
        thread->polled_ns = now_ns();
    }
    if (wait->is_polled && is_new) {
        ask_own_board(0);
    }
}

uint64_t hccl_call_count(void) {
    uint64_t count = 0;
    for (const thread_record *each = thread_records; each; each = each->next) {
        count += each->serial;
    }
    return count;
}

void hccl_interrupt_waits(void) {
    for (thread_record *each = thread_records; each; each = each->next) {
        each->interrupted_serial = each->described_serial;
    }
}

bool is_interrupted(void) {
    return own_record && own_record->name && own_record->interrupted_serial == own_record->serial;
}
