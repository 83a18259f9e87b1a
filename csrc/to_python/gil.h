/* Work that needs the GIL, from threads that must not wait for it. */
#pragma once

#include <Python.h>
#include <stdbool.h>

/* False too once Python has begun to end. */
bool has_gil(void);
/* Does what was put off for lack of the GIL. Needs the GIL. */
void run_deferred_work(void);
void set_python_hooks(void);
