/* Starts Python inside a program that `hccl-mpi run` has started. */
#pragma once

#include <dlfcn.h>

#define PYTHON_FUNCTION(library, name, result, ...) ((result(*)(__VA_ARGS__))dlsym(library, #name))

extern void *our_python; /* The library, once we have started the interpreter. */

/* Only the first call counts. */
void read_settings(void);
/* Takes this library out of the environment. A wrapper, such as a script, must not call it. */
void leave_children_alone(void);
/* Needs the GIL. An exception ends the process. */
void run_python(const char *code);
