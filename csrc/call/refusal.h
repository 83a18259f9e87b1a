/* What is wrong with this thread's last call. It is worded here, since compiled code must get its
   errors whether or not Python can run. */
#pragma once

#include "call/mpi_constants.h"

typedef struct {
    hccl_error_kind kind;
    char text[4096];
} refusal;

extern _Thread_local refusal last_refusal;

/* These return false. */
bool refuse(hccl_error_kind kind, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));
bool refuse_for_memory(void);
