#include "observe/signal_report.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "kernels/common.h"
#include "observe/board.h"
#include "observe/threads.h"

static const int SIGNALS[] = {SIGINT, SIGTERM};
enum { SIGNAL_COUNT = 2, LONGEST_REPORT = 16 << 10 };

/* mpiexec drops what it has not forwarded when the ranks are gone. */
static const int64_t TIME_FOR_OUTPUT = 100 * MILLISECOND;

static struct {
    pthread_mutex_t mutex;
    struct sigaction earlier[SIGNAL_COUNT];
    bool is_installed;
    char texts[2]
              [LONGEST_REPORT]; /* A handler may be reading the one while the other is written. */
    int turn;
    char file_for_sigterm[32];
    const char *_Atomic text;
    _Atomic bool was_printed;
} report = {.mutex = PTHREAD_MUTEX_INITIALIZER};

void hccl_set_file_for_sigterm(const char *path) {
    snprintf(report.file_for_sigterm, sizeof report.file_for_sigterm, "%s", path);
}

static bool print(int descriptor) {
    const char *text = report.text;
    return text && getpid() == own_board.header->pid &&
           !atomic_exchange(&report.was_printed, true) && write(descriptor, text, strlen(text)) > 0;
}

void hccl_print_signal_report(void) { print(STDERR_FILENO); }

static void print_and_pass_on(int number, siginfo_t *details, void *context) {
    const struct sigaction *earlier = &report.earlier[number == SIGTERM];
    int error = errno;
    /* After an error on another rank, mpiexec sends SIGTERM too. */
    bool prints = !(number == SIGTERM && is_job_failing());
    int file = number == SIGTERM
                   ? open(report.file_for_sigterm, O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK)
                   : -1;
    bool has_printed = prints && print(file < 0 ? STDERR_FILENO : file);
    if (file >= 0) {
        close(file);
    }
    sigaction(number, earlier, NULL);
    if (earlier->sa_handler == SIG_DFL) {
        nap(has_printed * TIME_FOR_OUTPUT);
        raise(number);
    } else if (earlier->sa_flags & SA_SIGINFO) {
        earlier->sa_sigaction(number, details, context);
    } else {
        earlier->sa_handler(number);
    }
    errno = error;
}

/* A program that handles SIGTERM itself has a use for it. */
static void install(int index) {
    struct sigaction *earlier = &report.earlier[index], ours;
    sigaction(SIGNALS[index], NULL, earlier);
    if (SIGNALS[index] == SIGINT ? earlier->sa_handler != SIG_IGN
                                 : earlier->sa_handler == SIG_DFL) {
        ours = *earlier;
        ours.sa_sigaction = print_and_pass_on;
        ours.sa_flags |= SA_SIGINFO;
        sigaction(SIGNALS[index], &ours, NULL);
    }
}

static bool any_wait_has_lasted(void) {
    const thread_record *each = thread_records;
    while (each && !(each->has_lasted && each->name)) {
        each = each->next;
    }
    return each;
}

void hccl_report_on_signals(const char *text) {
    pthread_mutex_lock(&report.mutex);
    if (any_wait_has_lasted()) {
        char *copy = report.texts[report.turn ^= 1];
        snprintf(copy, LONGEST_REPORT, "%s", text);
        report.text = copy;
        for (int i = 0; i < SIGNAL_COUNT && !report.is_installed; i++) {
            report.was_printed = false;
            install(i);
        }
        report.is_installed = true;
    }
    pthread_mutex_unlock(&report.mutex);
}

void withdraw_signal_report(void) {
    pthread_mutex_lock(&report.mutex);
    for (int i = 0; i < SIGNAL_COUNT && report.is_installed; i++) {
        struct sigaction now;
        if (!sigaction(SIGNALS[i], NULL, &now) && now.sa_sigaction == print_and_pass_on) {
            sigaction(SIGNALS[i], &report.earlier[i], NULL);
        }
    }
    report.is_installed = false;
    report.text = NULL;
    pthread_mutex_unlock(&report.mutex);
}
