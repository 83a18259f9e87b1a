/* The base of hccl_mpi.runtime.session.Session. It owns an hccl_comm, and is made in C because
   that must cost far less than MPI's own constructors. Needs the GIL. */
#pragma once

#include <Python.h>

#include "engine/engine.h"
#include "engine/lifecycle.h"

/* How often a long wait lets Python run signal handlers and look for the cause. */
#define ATTENTION_INTERVAL (50 * MILLISECOND)

typedef struct session {
    PyObject base;
    hccl_comm *comm;
    const hccl_comm_settings *settings; /* `setup` owns them. */
    PyObject *setup;
    PyObject *fast_plans; /* A dict by plan key. With none in it, C declines all calls. */
    const hccl_neighborhood *neighborhood; /* Once Python has found it. */
    uint64_t constructor_calls;
    bool suspended;
    struct session *older, *newer;
} session;

/* Returns 0 for success. */
int add_session(PyObject *module);
