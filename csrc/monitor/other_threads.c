#include "monitor/other_threads.h"

#include <dirent.h>
#include <linux/futex.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/pthread_tools.h"
#include "observe/threads.h"

static bool read_line(int thread, const char *file, char *line, int room) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/%s", thread, file);
    FILE *in = fopen(path, "re");
    bool was_read = in && fgets(line, room, in);
    if (in) {
        fclose(in);
    }
    return was_read;
}

/* It is parked in a wait with no time limit, on a futex that is private or is pthread_join's. */
static thread_state state_of(int thread, bool has_own_name) {
    char line[256];
    long call;
    unsigned long operation, value, limit;
    bool waits_on_futex =
        read_line(thread, "syscall", line, sizeof line) &&
        sscanf(line, "%ld %*x %lx %lx %lx", &call, &operation, &value, &limit) == 4 &&
        call == SYS_futex &&
        ((operation & FUTEX_CMD_MASK) == FUTEX_WAIT ||
         (operation & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET);
    if (waits_on_futex && !limit &&
        (operation & FUTEX_PRIVATE_FLAG || read_line(value, "comm", line, sizeof line))) {
        return THREAD_PARKED;
    }
    return has_own_name || (waits_on_futex && limit) ? THREAD_SERVICE : THREAD_ACTIVE;
}

static bool is_in_call(int thread) {
    const thread_record *each = thread_records;
    while (each && each->id != thread) {
        each = each->next;
    }
    return each && each->name;
}

static bool is_among(int thread, const int *threads) {
    while (*threads && *threads != thread) {
        threads++;
    }
    return *threads;
}

void list_other_threads(const int *threads_of_mpi, other_threads *found) {
    DIR *tasks = opendir("/proc/self/task");
    found->count = 0;
    char usual_name[32];
    found->has_more = !tasks || !read_line(getpid(), "comm", usual_name, sizeof usual_name);
    for (struct dirent *task; tasks && !found->has_more && (task = readdir(tasks));) {
        int id = atoi(task->d_name);
        char name[32] = "";
        if (id && !is_among(id, threads_of_mpi) && !is_in_call(id) &&
            read_line(id, "comm", name, sizeof name) &&
            strncmp(name, OWN_THREAD_PREFIX, strlen(OWN_THREAD_PREFIX)) &&
            !(found->has_more = found->count == MOST_OTHER_THREADS)) {
            found->each[found->count].id = id;
            found->each[found->count++].state = state_of(id, strcmp(name, usual_name));
        }
    }
    if (tasks) {
        closedir(tasks);
    }
}

uint64_t tcp_bytes(void) {
    DIR *files = opendir("/proc/self/fd");
    uint64_t bytes = 0;
    for (struct dirent *file; files && (file = readdir(files));) {
        struct tcp_info info = {0};
        if (*file->d_name != '.' && !getsockopt(atoi(file->d_name), IPPROTO_TCP, TCP_INFO, &info,
                                                &(socklen_t){sizeof info})) {
            bytes += info.tcpi_bytes_acked + info.tcpi_bytes_received;
        }
    }
    if (files) {
        closedir(files);
    }
    return bytes;
}
