/* A rank's board is an anonymous file in which its monitor thread says, in JSON, what the rank is
   doing. Any process of the same user on the host can read it, and can ask for a fresh text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HCCL_BOARD_HEADER_BYTES 128

/* What a reader can ask for, beyond the waits. They combine as bits. */
typedef enum {
    HCCL_WANTS_STACKS = 1,
    HCCL_WANTS_STACKS_WITHOUT_GIL = 2, /* Even if they must be read while another thread has it. */
    HCCL_WANTS_PROFILE = 4,
    HCCL_WANTS_COLLECTIVE_CALLS = 8
} hccl_wish;

typedef struct hccl_board hccl_board;

/* The one that this process has under that descriptor, or NULL. */
hccl_board *hccl_open_board(int pid, int descriptor);
hccl_board *hccl_own_board(void);
uint64_t hccl_job_of_board(const hccl_board *board);
/* Returns a ticket. */
uint32_t hccl_ask_board(hccl_board *board, int wishes);
bool hccl_board_has_answered(const hccl_board *board, uint32_t ticket);
/* The text is from malloc, and NULL if there is none. */
char *hccl_read_board(const hccl_board *board);
void hccl_free_text(char *text);

/* ---- From here on for C only ---- */

#include <stdatomic.h>

typedef struct {
    uint64_t format, job;
    int32_t rank, pid;
    /* Its owner writes these. The version is odd while the text changes. */
    _Atomic uint32_t version, text_bytes, answered;
    /* Readers write these. */
    _Atomic uint32_t asked, wishes;
    _Atomic bool is_failing;
    _Atomic int32_t surveyor; /* The one with the best claim among those seen lately. */
    _Atomic int64_t surveyed_ns;
    _Atomic uint64_t sent_in_survey; /* The last one whose surveyor has been sent this board. */
} board_header;

struct hccl_board {
    board_header *header; /* The text follows it in the file. */
    int descriptor;
};

extern hccl_board own_board;

/* `header` is where that file is mapped. */
void make_own_board(void *header, int descriptor, uint64_t job, int rank);
void ask_own_board(int wishes);
/* Sleeps until a reader asks, but at most that long. Returns the ticket to answer. */
uint32_t await_reader(int64_t nanoseconds, int *wishes);
/* Only for a thread that blocks signals: past `ulimit -f` the kernel sends one. */
void write_own_board(const char *text, size_t bytes);
void close_board(hccl_board *board);

/* Whether a rank of this host has said that it is ending the job. */
static inline bool is_job_failing(void) { return own_board.header && own_board.header->is_failing; }
