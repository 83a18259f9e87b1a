#include "observe/signal_report.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/common.h"
#include "observe/board.h"
#include "observe/threads.h"

static const int SIGNALS[] = {SIGINT, SIGTERM, SIGCONT};
enum { SIGNAL_COUNT = 3, LONGEST_REPORT = 16 << 10 };

/* mpiexec drops what it has not forwarded when the ranks are gone. */
static const int64_t TIME_FOR_OUTPUT = 100 * MILLISECOND;
/* A rank that runs renews its text sooner. */
static const int64_t TEXT_IS_FRESH_FOR = 3 * SECOND;

static struct {
    pthread_mutex_t mutex;
    struct sigaction earlier[SIGNAL_COUNT];
    bool is_installed;
    char texts[2]
              [LONGEST_REPORT]; /* A handler may be reading the one while the other is written. */
    int turn;
    char file_for_sigterm[32];
    const char *_Atomic text;
    _Atomic int64_t text_ns;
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

static bool print_as_job_ends(void) {
    /* After an error on another rank, mpiexec sends the same signals. */
    if (is_job_failing()) {
        return false;
    }
    int file = open(report.file_for_sigterm, O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK);
    bool has_printed = print(file < 0 ? STDERR_FILENO : file);
    if (file >= 0) {
        close(file);
    }
    return has_printed;
}

/* Open MPI follows SIGTERM with SIGKILL as soon as any rank has died, which may be before this one
   has run. But it sends SIGCONT well ahead. One that ends a suspension finds an old text. */
static void print_ahead_of_sigterm(int number, siginfo_t *details, void *context) {
    (void)number, (void)context;
    int error = errno;
    if (details->si_pid == getppid() && now_ns() - report.text_ns < TEXT_IS_FRESH_FOR) {
        print_as_job_ends();
    }
    errno = error;
}

static void print_and_pass_on(int number, siginfo_t *details, void *context) {
    const struct sigaction *earlier = &report.earlier[number == SIGTERM];
    int error = errno;
    bool has_printed = number == SIGTERM ? print_as_job_ends() : print(STDERR_FILENO);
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

typedef void signal_handler(int, siginfo_t *, void *);

static signal_handler *handler_for(int number) {
    return number == SIGCONT ? print_ahead_of_sigterm : print_and_pass_on;
}

static bool is_default(int number) {
    struct sigaction action;
    return !sigaction(number, NULL, &action) && action.sa_handler == SIG_DFL;
}

/* A program that handles SIGTERM itself has a use for it. */
static void install(void) {
    bool handles[SIGNAL_COUNT] = {
        true, is_default(SIGTERM),
        is_default(SIGTERM) && is_default(SIGCONT) && getenv("OMPI_COMM_WORLD_SIZE")};
    for (int i = 0; i < SIGNAL_COUNT; i++) {
        sigaction(SIGNALS[i], NULL, &report.earlier[i]);
        struct sigaction ours = report.earlier[i];
        if (handles[i] && ours.sa_handler != SIG_IGN) {
            ours.sa_sigaction = handler_for(SIGNALS[i]);
            ours.sa_flags |= SA_SIGINFO | (SIGNALS[i] == SIGCONT ? SA_RESTART : 0);
            sigaction(SIGNALS[i], &ours, NULL);
        }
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
        report.text_ns = now_ns();
        if (!report.is_installed) {
            report.was_printed = false;
            install();
        }
        report.is_installed = true;
    }
    pthread_mutex_unlock(&report.mutex);
}

void withdraw_signal_report(void) {
    pthread_mutex_lock(&report.mutex);
    for (int i = 0; i < SIGNAL_COUNT && report.is_installed; i++) {
        struct sigaction now;
        if (!sigaction(SIGNALS[i], NULL, &now) && now.sa_sigaction == handler_for(SIGNALS[i])) {
            sigaction(SIGNALS[i], &report.earlier[i], NULL);
        }
    }
    report.is_installed = false;
    report.text = NULL;
    pthread_mutex_unlock(&report.mutex);
}
