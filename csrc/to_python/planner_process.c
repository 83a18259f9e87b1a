/* `serve` in hccl_mpi/runtime/planner.py is the other end. Each message follows its length. */
#include "to_python/planner_process.h"

#include <errno.h>
#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int connection = -1;

static bool start(char *const *command) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
        return false;
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    pid_t child;
    bool started = !posix_spawn(&child, command[0], &actions, NULL, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    connection = ends[0];
    return started;
}

static bool transfer(char *data, size_t bytes, bool sending) {
    while (bytes) {
        ssize_t moved = sending ? send(connection, data, bytes, MSG_NOSIGNAL)
                                : recv(connection, data, bytes, 0);
        if (!moved || (moved < 0 && errno != EINTR)) {
            return false;
        }
        data += larger(moved, 0);
        bytes -= larger(moved, 0);
    }
    return true;
}

static bool send_message(const char *data, size_t bytes) {
    return transfer((char *)&bytes, sizeof bytes, true) && transfer((char *)data, bytes, true);
}

static bool receive_message(byte_string *message) {
    return transfer((char *)&message->bytes, sizeof message->bytes, false) &&
           (message->data = calloc(1, message->bytes + 1)) &&
           transfer(message->data, message->bytes, false);
}

bool plan_in_another_process(const hccl_family *family, byte_string question, byte_string *answer) {
    if (!family->planner_command) {
        return refuse(HCCL_CALL_FAILED,
                      "your own algorithms cannot be planned once Python has ended");
    }
    byte_string error = *answer = (byte_string){0};
    pthread_mutex_lock(&mutex);
    bool is_answered = (connection >= 0 || start(family->planner_command)) &&
                       send_message(family->pickled_planner, family->pickled_bytes) &&
                       send_message(question.data, question.bytes) && receive_message(answer) &&
                       receive_message(&error);
    if (!is_answered) {
        close(connection);
        connection = -1;
    }
    pthread_mutex_unlock(&mutex);
    if (!is_answered || error.bytes) {
        free(answer->data);
        refuse(HCCL_CALL_FAILED, "%s%s", is_answered ? error.data : "could not plan the call with ",
               is_answered ? "" : family->planner_command[0]);
    }
    free(error.data);
    return is_answered && !error.bytes;
}
