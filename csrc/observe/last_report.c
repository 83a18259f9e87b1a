#include "observe/last_report.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels/common.h"
#include "observe/board.h"
#include "observe/profile.h"
#include "observe/survey.h"

/* Ranks that fail together learn of each other within the first of these. */
static const int64_t TIME_TO_HEAR_OF_OTHERS = 200 * MILLISECOND, TIME_AFTER_FAILURE = 3 * SECOND,
                     TIME_AT_END = 30 * SECOND, TIME_FOR_ANOTHERS_REPORT = 20 * SECOND,
                     TIME_FOR_OUTPUT = 200 * MILLISECOND;

static char *const *_Atomic report_command;

void hccl_set_report_command(char *const *command) { report_command = command; }

static void gather(int claim, int64_t shortest_ns, int64_t longest_ns) {
    int64_t began = now_ns();
    hccl_begin_survey(HCCL_WANTS_PROFILE, claim);
    while ((!hccl_advance_survey(true) || now_ns() - began < shortest_ns) &&
           now_ns() - began < longest_ns) {
        nap(200 * MICROSECOND);
    }
}

static void send_text(int connection, const char *text) {
    for (size_t left = strlen(text); left;) {
        ssize_t sent = send(connection, text, left, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) {
            return;
        }
        text += larger(sent, 0);
        left -= larger(sent, 0);
    }
}

static void send_boards(int connection, bool has_failed) {
    send_text(connection, has_failed ? "true\n" : "false\n");
    for (int rank = 0; rank < job_size(); rank++) {
        char *text = hccl_surveyed_board(rank, &(bool){0});
        send_text(connection, text ?: "null");
        send_text(connection, "\n");
        free(text);
    }
}

static void write_report(char *const *command, bool has_failed) {
    int ends[2], error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? errno : 0;
    if (!error) {
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
        pid_t child;
        error = posix_spawn(&child, command[0], &actions, NULL, command, environ);
        posix_spawn_file_actions_destroy(&actions);
        close(ends[1]);
        send_boards(ends[0], has_failed);
        close(ends[0]);
        while (!error && waitpid(child, NULL, 0) < 0 && errno == EINTR) {
        }
    }
    if (error) {
        fprintf(stderr, "hccl_mpi: could not run %s for the summary: %s\n", command[0],
                strerror(error));
    }
}

void report_end_of_job(void) {
    char *const *command = atomic_exchange(&report_command, NULL);
    if (command && own_rank_in_job() == 0) {
        gather(-1, 0, TIME_AT_END);
        write_report(command, false);
    }
}

static bool another_reports(void) {
    int claim = hccl_recent_surveyor();
    return 0 <= claim && claim < job_size() && claim != own_rank_in_job();
}

void hccl_report_failure(void) {
    hccl_announce_failure();
    char *const *command = atomic_exchange(&report_command, NULL);
    if (!command) {
        return;
    }
    end_profile();
    if (!another_reports()) {
        gather(own_rank_in_job(), TIME_TO_HEAR_OF_OTHERS, TIME_AFTER_FAILURE);
    }
    if (!another_reports()) {
        write_report(command, true);
        nap(TIME_FOR_OUTPUT);
        return;
    }
    /* That rank ends the job when it has done. */
    for (int64_t end = now_ns() + TIME_FOR_ANOTHERS_REPORT; now_ns() < end; nap(MILLISECOND)) {
        serve_surveys();
    }
}
