/* Writes the values that boards and profiles hold. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "observe/observed_comms.h"

/* Bytes that are not UTF-8 stay as they are. NULL gives null. */
void put_string(FILE *out, const char *text);
/* As [[first, count, stride], ...], or null if that would be long. */
void put_ranks(FILE *out, const int *ranks, int count);
/* As [file, offset of the call], for a return address. It is null if no loaded file has it. */
void put_code_address(FILE *out, uintptr_t address);
/* Its id, name, size and ranks, or null. Needs `observed_mutex`. */
void put_comm(FILE *out, const observed_comm *comm);

/* Before each item of a list. */
static inline void put_comma(FILE *out, int index) {
    if (index) {
        fputc(',', out);
    }
}
