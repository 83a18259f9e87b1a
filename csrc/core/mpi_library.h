/* How to call the MPI that mpi4py loaded. Handles are `int` in MPICH's family and pointers in Open
   MPI and the standard ABI, so each function has one correctly typed call for either width. */
#pragma once

#include "hccl.h"

extern hccl_mpi_facts mpi;

/* NULL if the library lacks it. */
void *mpi_function(const char *name);

/* Runs the statements with `H` as the library's handle type. */
#define WITH_HANDLES(...)                  \
    if (mpi.handle_bytes == sizeof(int)) { \
        typedef int H;                     \
        __VA_ARGS__                        \
    } else {                               \
        typedef void *H;                   \
        __VA_ARGS__                        \
    }
