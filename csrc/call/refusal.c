#include "call/refusal.h"

#include <stdarg.h>
#include <stdio.h>

hccl_mpi_constants hccl_constants;
_Thread_local refusal last_refusal;

bool refuse(hccl_error_kind kind, const char *format, ...) {
    va_list values;
    va_start(values, format);
    last_refusal.kind = kind;
    vsnprintf(last_refusal.text, sizeof last_refusal.text, format, values);
    va_end(values);
    return false;
}

bool refuse_for_memory(void) { return refuse(HCCL_NO_MEMORY, "ran out of memory"); }
