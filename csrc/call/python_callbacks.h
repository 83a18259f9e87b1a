/* What calls need of Python. hccl_mpi/runtime/callbacks_from_c.py has the functions. */
#pragma once

typedef enum {
    HCCL_PLAN,      /* Answers with a plan, or with one byte: the reason why MPI runs such calls. */
    HCCL_LOG_CALL,  /* Gets a signature. */
    HCCL_NAME_COMM, /* For the trace. Gets a handle. */
    HCCL_ATTEND,    /* Looks for what stalls a call. */
    HCCL_INTERRUPT, /* Tells the peers that a signal handler has ended this rank's wait. */
    HCCL_EXPLAIN,   /* Fails with the error of a call or a wait. Gets an `hccl_failure`. */
    HCCL_TAKE_NOTES, /* For the monitor. Gets its wishes, and answers with JSON for the board. */
    HCCL_WATCH,      /* Likewise. Gets for how many ns no host could ask it, or 0. */
    HCCL_CALLBACK_COUNT
} hccl_callback;

typedef enum {
    HCCL_NOT_BEGUN,
    HCCL_FAILED_SINCE_RESUME,
    HCCL_FAILED_BEFORE_RESUME,
    HCCL_WAIT_INTERRUPTED
} hccl_failure;

/* ---- From here on for C only ---- */

#include "call/communicator.h"

typedef struct {
    char *data;
    size_t bytes;
} byte_string;

/* How a caller reaches Python. `answer` may be NULL, and its data is from malloc. After false the
   call was refused, or else a caller from Python has an exception. */
typedef bool python_access(communicator *comm, hccl_callback callback, byte_string question,
                           byte_string *answer);
