/* The communicators that the door serves, by MPI's handle. */
#pragma once

#include "frontend/pmpi/plan_cache.h"
#include "frontend/pmpi/services.h"

typedef struct served_comm {
    hccl_handle handle;
    session *session;
    bool keeps_plans; /* Else Python wants to see every call. */
    const hccl_neighborhood *neighborhood;
    plan_cache plans;
    struct repeat *repeats;
    atomic_int owners; /* The table, and each request. */
    struct served_comm *next;
} served_comm;

/* NULL for a handle that is left to MPI. */
served_comm *find_served(hccl_handle handle);
/* Takes over the session. It is not put in the table. Returns NULL without memory. */
served_comm *new_served(hccl_handle handle, session *session, bool keeps_plans);
void release_served(served_comm *comm);
/* Takes it out of the table, unless another has its place by now. */
void stop_serving(served_comm *comm);

/* These print the message and call the error handler, and return MPI's error code. */
int report_error(const served_comm *comm, const char *message);
int report_answer(const served_comm *comm, answer failed);

/* Waits until the call has ended, and meanwhile looks for what stalls it. */
void await_call(const served_comm *comm, const hccl_call *call);
void attend(const served_comm *comm);
/* Reports the failure of a call that has ended. Returns 0 if it has none. */
int outcome_of(const served_comm *comm, const hccl_call *call);

/* Adds what Python calls. Returns 0 for success. */
int add_served_comms(PyObject *module);
