/* Calls any function of MPI's, past the interposer. Each argument must be an int, a pointer or an
   `hccl_handle`: each takes one register or stack slot, however wide MPI's handles are. */
#pragma once

#include "mpi/library.h"

#define PMPI(name, ...)                                     \
    ({                                                      \
        static int (*_Atomic function)();                   \
        if (!function) {                                    \
            function = mpi_function("MPI_" #name);          \
        }                                                   \
        function(__VA_ARGS__);                              \
    })

/* Handles in MPI's own width: one that it was given as an argument, and those in an array. */
static inline hccl_handle as_handle(uintptr_t argument) {
    return mpi.handle_bytes == sizeof(int) ? (hccl_handle)(int)argument : argument;
}

static inline hccl_handle read_handle(const void *array, int index) {
    int narrow;
    hccl_handle wide;
    const char *at = (const char *)array + index * mpi.handle_bytes;
    if (mpi.handle_bytes == sizeof narrow) {
        __builtin_memcpy(&narrow, at, sizeof narrow);
        return narrow;
    }
    __builtin_memcpy(&wide, at, sizeof wide);
    return wide;
}

static inline void write_handle(void *array, int index, hccl_handle handle) {
    char *at = (char *)array + index * mpi.handle_bytes;
    mpi.handle_bytes == sizeof(int) ? __builtin_memcpy(at, &(int){handle}, sizeof(int))
                                    : __builtin_memcpy(at, &handle, sizeof handle);
}
