/* The base of hccl_mpi.runtime.session.Session: a communicator as Python sees it. One that compiled
   code has made gets its session only when Python needs it. All of this needs the GIL. */
#pragma once

#include <Python.h>

#include "call/communicator.h"

typedef struct {
    PyObject base;
    communicator *comm;
} session;

/* The attribute in which a communicator's object keeps its session, or None. */
extern PyObject *session_name;

static inline communicator *comm_of(PyObject *object) { return ((session *)object)->comm; }

/* The caller has a use of the communicator. The session then lives until all such uses end. */
PyObject *session_of(communicator *comm);
/* The same, but it takes the use over. It gives None for NULL, unless there is an exception. */
PyObject *take_session(communicator *comm);

/* Returns 0 for success. */
int add_session(PyObject *module);
