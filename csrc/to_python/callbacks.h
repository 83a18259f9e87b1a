/* The ways in which C reaches Python's callbacks. The first two may be used with or without the
   GIL. */
#pragma once

#include <Python.h>

#include "call/python_callbacks.h"

/* For a caller that came from Python, and takes its exceptions. */
python_access ask_from_python;
/* For compiled code, which never waits long for the GIL: its holder may be waiting for this very
   call, or Python may have ended. */
python_access ask_from_compiled_code;
/* It gives up unless the GIL can be had soon. */
bool ask_from_monitor(hccl_callback callback, int64_t number, byte_string *answer);

/* Makes an exception of the last refusal, or else puts the call's name before the message of the
   exception that there is. `name` may be NULL. Needs the GIL, and returns NULL. */
PyObject *raise_refusal(const char *name);

/* These need the GIL too. The second takes over the reference, and returns -1. */
PyObject *take_exception(void);
int raise_exception(void *error);

/* Returns 0 for success. */
int add_callbacks(PyObject *module);
