#include "observe/board.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/common.h"

/* It changes with the header and with the text's fields. */
static const uint64_t FORMAT = UINT64_C(0x6863636C62640001);

enum { MOST_TRIES = 100 };

_Static_assert(sizeof(board_header) <= HCCL_BOARD_HEADER_BYTES, "the text follows it");

hccl_board own_board;

/* ---- For readers ---- */

static bool is_board_of(int descriptor, int pid) {
    board_header header;
    return pread(descriptor, &header, sizeof header, 0) == sizeof header &&
           header.format == FORMAT && header.pid == pid;
}

hccl_board *hccl_open_board(int pid, int descriptor) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, descriptor);
    /* In another PID namespace that path leads to some other process's file. */
    char target[8] = "";
    bool is_anonymous =
        readlink(path, target, sizeof target - 1) > 0 && !__builtin_strcmp(target, "/memfd:");
    int opened = is_anonymous ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *header =
        opened >= 0 && is_board_of(opened, pid)
            ? mmap(NULL, HCCL_BOARD_HEADER_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, opened, 0)
            : MAP_FAILED;
    hccl_board *board = header != MAP_FAILED ? malloc(sizeof *board) : NULL;
    if (board) {
        *board = (hccl_board){header, opened};
    } else if (opened >= 0) {
        close(opened);
    }
    return board;
}

void close_board(hccl_board *board) {
    munmap(board->header, HCCL_BOARD_HEADER_BYTES);
    close(board->descriptor);
    free(board);
}

uint64_t hccl_job_of_board(const hccl_board *board) { return board->header->job; }

uint32_t hccl_ask_board(hccl_board *board, int wishes) {
    board->header->wishes |= wishes;
    uint32_t ticket = ++board->header->asked;
    syscall(SYS_futex, &board->header->asked, FUTEX_WAKE, 1, NULL, NULL, 0);
    return ticket;
}

bool hccl_board_has_answered(const hccl_board *board, uint32_t ticket) {
    return (int32_t)(board->header->answered - ticket) >= 0;
}

char *hccl_read_board(const hccl_board *board) {
    for (int tries = 0; tries < MOST_TRIES; tries++, nap(100 * MICROSECOND)) {
        uint32_t version = board->header->version, bytes = board->header->text_bytes;
        char *text = bytes ? calloc(1, (size_t)bytes + 1) : NULL;
        if (!text || (version % 2 == 0 &&
                      pread(board->descriptor, text, bytes, HCCL_BOARD_HEADER_BYTES) == bytes &&
                      board->header->version == version)) {
            return text;
        }
        free(text);
    }
    return NULL;
}

void hccl_free_text(char *text) { free(text); }

/* ---- For the owner ---- */

void make_own_board(void *header, int descriptor, uint64_t job, int rank) {
    *(board_header *)header = (board_header){FORMAT, job, rank, .pid = getpid()};
    own_board = (hccl_board){header, descriptor};
}

hccl_board *hccl_own_board(void) { return &own_board; }

void ask_own_board(int wishes) {
    if (own_board.header) {
        hccl_ask_board(&own_board, wishes);
    }
}

uint32_t await_reader(int64_t nanoseconds, int *wishes) {
    board_header *header = own_board.header;
    struct timespec limit = {nanoseconds / SECOND, nanoseconds % SECOND};
    syscall(SYS_futex, &header->asked, FUTEX_WAIT, header->answered, &limit, NULL, 0);
    uint32_t ticket = header->asked;
    *wishes = atomic_exchange(&header->wishes, 0);
    return ticket;
}

void write_own_board(const char *text, size_t bytes) {
    board_header *header = own_board.header;
    header->version++;
    bool is_whole =
        pwrite(own_board.descriptor, text, bytes, HCCL_BOARD_HEADER_BYTES) == (ssize_t)bytes;
    header->text_bytes = is_whole ? bytes : 0;
    header->version++;
}
