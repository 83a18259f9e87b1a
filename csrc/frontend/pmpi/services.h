/* The door's calls of Python. They take the GIL themselves. */
#pragma once

#include "frontend/pmpi/door.h"
#include "frontend/python/session.h"

/* What a service returned: a session, bytes, a number, or a text. The text is an error. */
typedef struct {
    session *session; /* Pass it to `release_session`. */
    struct cached_plan *plan;
    long long number;
    char *error; /* From malloc. */
} answer;

void set_services(PyObject *module);
/* Calls a function of runtime/compiled_calls.py with the session and two numbers. */
answer ask(const char *service, session *session, long long first, long long second);
void release_session(session *session);
