/* Finds the program's MPI, and mends the calls that the dynamic linker sends the wrong way. */
#pragma once

#include <stdbool.h>

#include "interpose/interposer.h"

#define EXPORTED __attribute__((visibility("default")))

extern interposer hccl_interposer;
extern const char *const NAMES[FUNCTION_COUNT];
extern void *_Atomic next_functions[FUNCTION_COUNT]; /* NULL for one that MPI lacks. */
extern void *_Atomic diverted_functions[FUNCTION_COUNT]; /* What stood there before, or NULL. */
extern void *const FOR_OPEN_MPIS_FORTRAN[FUNCTION_COUNT]; /* NULL where the usual one will do. */

/* Of the program's MPI or a tool in front of it, or NULL. */
void *mpi_symbol(const char *name);
/* Whether MPI's Fortran bindings were loaded after the last look at the libraries. */
bool has_missed_fortran(void);

/* Looks at the libraries that were loaded since the last time. */
EXPORTED void hccl_inspect_libraries(void);
/* Takes the calls of the loaded library at this path, even if this one was loaded too late to take
   anyone else's. Gives the addresses between which it lies. */
EXPORTED void hccl_take_calls_of(const char *path, word bounds[2]);
/* How many loaded libraries and programs communicate through MPI. mpi4py is one. */
EXPORTED int hccl_count_mpi_callers(void);
/* What a caller gets in place of `function`, which it has looked up by this name. */
EXPORTED void *hccl_in_place_of(const char *name, void *function);
/* The path of the program's MPI, or NULL if it has none with the profiling interface. */
EXPORTED const char *hccl_mpi_library(void);
/* The name of a function whose calls go elsewhere first, or NULL. */
EXPORTED const char *hccl_shadowed_function(void);
