#include "monitor/monitor.h"

#include <execinfo.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "call/wait.h"
#include "engine/finalize.h"
#include "kernels/pthread_tools.h"
#include "monitor/board_text.h"
#include "monitor/other_threads.h"
#include "monitor/stack_dump.h"
#include "observe/board.h"
#include "observe/json.h"
#include "observe/signal_report.h"
#include "state/lock.h"
#include "state/registry.h"
#include "to_python/callbacks.h"

static const int64_t IDLE_INTERVAL = SECOND / 2, WAITING_INTERVAL = 100 * MILLISECOND;
static const int64_t LASTING_WAIT = SECOND, NOTES_ARE_RECENT_FOR = 5 * SECOND;
/* Until then no other reader's wishes replace it. */
static const int64_t DUMP_IS_READ_WITHIN = SECOND;
/* A wait of ours that has not been back for so long is busy, or has been stopped. */
static const int64_t LONGEST_BETWEEN_POLLS = SECOND;

static struct {
    hccl_monitor_settings settings;
    pthread_t thread;
    _Atomic bool is_stopping, fails_on_deadlock, has_reported;
    /* It guards the last notes, and is held while Python is asked. */
    pthread_mutex_t python_mutex;
    char *last_notes;
    char *notes, *dump; /* What Python has said, or else its stacks as text. */
    uint64_t calls_at_notes;
    int64_t notes_ns;
    bool tells_profile;
    /* What the last look found. */
    uint64_t calls, mark, written_mark;
    int64_t looked_ns, unchanged_since_ns;
    _Atomic int64_t quiet_ns, absence_ns;
    uint64_t absent_at; /* The mark at which Python last heard of an absence. */
    bool any_waits, any_is_polled;
} monitor = {.python_mutex = PTHREAD_MUTEX_INITIALIZER};

double hccl_quiet_seconds(void) { return (double)monitor.quiet_ns / SECOND; }
void hccl_fail_on_deadlock(void) { monitor.fails_on_deadlock = true; }
void hccl_note_deadlock_report(void) { monitor.has_reported = true; }
void hccl_report_absence_after(double seconds) { monitor.absence_ns = seconds * SECOND; }
void hccl_name_own_thread(const char *job) { name_own_thread(job); }

/* ---- Looking ---- */

static uint64_t progress_of_engine(void) {
    uint64_t progress = 0;
    engine_lock();
    for (const hccl_comm *comm = registry.busy_comms; comm; comm = comm->next_busy) {
        progress += mix(comm->journal.key, comm->journal.progress + comm->batch_progress);
    }
    engine_unlock();
    return progress;
}

/* The mark changes whenever a call begins or ends, or a wait gets further. */
static void look(void) {
    int64_t now = now_ns();
    uint64_t calls = 0, open_operations = 0;
    bool all_poll = true;
    monitor.any_waits = monitor.any_is_polled = false;
    pthread_mutex_lock(&observed_mutex);
    for (thread_record *each = thread_records; each; each = each->next) {
        uint64_t serial = each->serial;
        uint64_t tests = each->tests;
        calls += serial;
        each->seen.only_tests =
            tests != each->seen.tests && (serial == each->seen.serial || profile_is_on);
        each->seen.tests = tests;
        if (each->seen.serial != serial) {
            each->seen.serial = serial;
            each->seen.since_ns = now;
        }
        bool is_polled = is_described(each) && each->wait.is_polled;
        open_operations += is_described(each) ? each->wait.count : 0;
        all_poll &= !is_polled || now - each->polled_ns < LONGEST_BETWEEN_POLLS;
        monitor.any_is_polled |= is_polled && may_wait_for_gil(each->id);
        monitor.any_waits |= each->name != NULL;
        if (each->name && now - each->seen.since_ns >= LASTING_WAIT / 2) {
            each->has_lasted = true;
        }
    }
    pthread_mutex_unlock(&observed_mutex);
    uint64_t mark = mix(mix(mix(0, calls), open_operations), progress_of_engine());
    if (mark != monitor.mark) {
        monitor.unchanged_since_ns = now;
        withdraw_signal_report(); /* Another thread has gone on, so the text is out of date. */
    }
    /* The whole job may have been suspended meanwhile. */
    int64_t passed = smaller(now - monitor.looked_ns, 2 * WAITING_INTERVAL);
    bool is_quiet = monitor.any_waits && all_poll && mark == monitor.mark;
    monitor.quiet_ns = is_quiet ? monitor.quiet_ns + passed : 0;
    monitor.calls = calls;
    monitor.mark = mark;
    monitor.looked_ns = now;
}

/* ---- Python ---- */

static char *as_text(byte_string answer) {
    char *text = strndup(answer.data, answer.bytes);
    free(answer.data);
    return text;
}

/* A dump may be torn, and takes a process. So it is made only when someone is waiting for the
   report, or when the thread that has the GIL may itself be blocked. */
static void take_notes(int wishes) {
    bool is_inside_mpi = monitor.quiet_ns >= LASTING_WAIT && !monitor.any_is_polled;
    bool has_dump = monitor.dump && monitor.calls_at_notes == monitor.calls;
    bool may_be_unread = now_ns() - monitor.notes_ns < DUMP_IS_READ_WITHIN;
    if (has_dump && (is_inside_mpi || may_be_unread) && !(wishes & HCCL_WANTS_PROFILE)) {
        return;
    }
    free(monitor.notes);
    free(monitor.dump);
    monitor.notes = monitor.dump = NULL;
    byte_string answer;
    pthread_mutex_lock(&monitor.python_mutex);
    if (monitor.last_notes) {
        monitor.notes = strdup(monitor.last_notes);
    } else if (ask_from_monitor(HCCL_TAKE_NOTES, wishes, &answer)) {
        monitor.notes = as_text(answer);
    } else if ((is_inside_mpi || wishes & HCCL_WANTS_STACKS_WITHOUT_GIL) && Py_IsInitialized()) {
        monitor.dump = dump_python_stacks();
    }
    pthread_mutex_unlock(&monitor.python_mutex);
    monitor.calls_at_notes = monitor.calls;
    monitor.notes_ns = now_ns();
}

void hccl_leave_last_notes(const char *notes) {
    pthread_mutex_lock(&monitor.python_mutex);
    monitor.last_notes = monitor.last_notes ?: strdup(notes);
    pthread_mutex_unlock(&monitor.python_mutex);
}

static bool is_overdue(void) {
    return !monitor.any_is_polled && monitor.absence_ns && monitor.absent_at != monitor.mark &&
           monitor.looked_ns - monitor.unchanged_since_ns >= monitor.absence_ns;
}

/* A wait in our loop does this itself, and may use MPI for it. */
static void let_python_watch(bool is_absent) {
    bool is_stuck_in_mpi = monitor.quiet_ns >= LASTING_WAIT && !monitor.any_is_polled;
    int64_t absence_ns = is_absent ? monitor.looked_ns - monitor.unchanged_since_ns : 0;
    pthread_mutex_lock(&monitor.python_mutex);
    if ((is_stuck_in_mpi || is_absent) && !monitor.last_notes) {
        ask_from_monitor(HCCL_WATCH, absence_ns, NULL);
    }
    pthread_mutex_unlock(&monitor.python_mutex);
    monitor.absent_at = is_absent ? monitor.mark : monitor.absent_at;
}

/* ---- Writing ---- */

static void put_other_threads(FILE *out) {
    other_threads found = {0};
    if (hccl_constants.threads_may_call_mpi) {
        list_other_threads(monitor.settings.threads_of_mpi, &found);
    }
    bool all_are_parked = !found.has_more;
    fputs(",\"other_threads\":[", out);
    for (int i = 0; i < found.count; i++) {
        put_comma(out, i);
        fprintf(out, "[%d,%d]", found.each[i].id, found.each[i].state);
        all_are_parked &= found.each[i].state == THREAD_PARKED;
    }
    fprintf(out, "],\"has_more_threads\":%d", found.has_more);
    may_probe_all_comms = all_are_parked && monitor.quiet_ns >= LASTING_WAIT / 2;
}

static void put_board(FILE *out, int wishes) {
    fprintf(out, "{\"rank\":%d,\"size\":%d,\"job\":%lu,\"mark\":%lu,\"quiet_ms\":%ld,",
            monitor.settings.rank, monitor.settings.size, monitor.settings.job, monitor.mark,
            monitor.quiet_ns / MILLISECOND);
    fprintf(out,
            "\"fails_on_deadlock\":%d,\"has_reported\":%d,\"threads\":", monitor.fails_on_deadlock,
            monitor.has_reported);
    put_threads(out);
    fputs(",\"queues\":", out);
    put_queues(out);
    if (wishes & HCCL_WANTS_COLLECTIVE_CALLS) {
        fputs(",\"collective_calls\":", out);
        put_collective_calls(out);
    }
    if (wishes && monitor.any_waits) {
        fputs(",\"open_transfers\":", out);
        put_open_transfers(out);
        put_other_threads(out);
        fprintf(out, ",\"tcp_bytes\":%lu,\"control_bytes\":%lu", tcp_bytes(),
                (uint64_t)control_bytes);
    }
    bool are_current = monitor.calls_at_notes == monitor.calls;
    bool are_recent = are_current || now_ns() - monitor.notes_ns < NOTES_ARE_RECENT_FOR;
    fprintf(out,
            ",\"call_count\":%lu,\"notes_are_current\":%d,\"notes\":%s,\"dump\":", monitor.calls,
            are_current, are_recent && monitor.notes ? monitor.notes : "null");
    put_string(out, are_recent ? monitor.dump : NULL);
    struct utsname system;
    fputs(",\"host\":", out);
    put_string(out, uname(&system) ? "" : system.nodename);
    if (monitor.tells_profile && profile_is_on) {
        fputs(",\"profile\":", out);
        put_profile(out);
    }
    fputc('}', out);
}

static void write_board(int wishes) {
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (out) {
        put_board(out, wishes);
        fclose(out);
        write_own_board(text, bytes);
    }
    free(text);
    monitor.written_mark = monitor.mark;
}

static void *run(void *unused) {
    name_own_thread("monitor");
    while (!monitor.is_stopping) {
        int wishes;
        bool is_alert = monitor.any_waits || monitor.absence_ns;
        uint32_t ticket = await_reader(is_alert ? WAITING_INTERVAL : IDLE_INTERVAL, &wishes);
        look();
        monitor.tells_profile |= wishes & HCCL_WANTS_PROFILE;
        bool has_notes = monitor.notes_ns && monitor.calls_at_notes == monitor.calls;
        bool is_absent = is_overdue();
        bool wants_notes = wishes || is_absent || (monitor.quiet_ns >= LASTING_WAIT && !has_notes);
        if (wants_notes) {
            take_notes(wishes);
        }
        if (wants_notes || monitor.mark != monitor.written_mark ||
            ticket != own_board.header->answered) {
            write_board(wishes | wants_notes * HCCL_WANTS_STACKS);
        }
        own_board.header->answered = ticket;
        let_python_watch(is_absent);
    }
    return unused;
}

static void stop(void) {
    monitor.is_stopping = true;
    ask_own_board(0);
    pthread_join(monitor.thread, NULL);
}

bool hccl_start_monitor(const hccl_monitor_settings *settings) {
    monitor.settings = *settings;
    backtrace(&(void *){0}, 1); /* The first one loads a library, which a wait must not do. */
    make_own_board(settings->board, settings->addresses[settings->rank].descriptor, settings->job,
                   settings->rank);
    observe_comms_of_job(settings->comm);
    hccl_prepare_surveys(settings->fabric, settings->size, settings->addresses);
    bool has_started = start_thread_without_signals(&monitor.thread, run, NULL);
    if (has_started) {
        after_last_barrier(stop);
    }
    return has_started;
}
