/* The door's nonblocking and persistent calls, by the handle that the program holds. */
#pragma once

#include "frontend/pmpi/call_reader.h"

typedef struct request {
    read_call call;
    served_comm *comm;
    /* A persistent call's is an idle request of MPI's. Another's is `running` itself. */
    hccl_handle handle;
    hccl_handle running; /* The generalized request that ends with the call, or the null one. */
    struct mpi_grequest *grequest; /* Unless it is persistent. */
    hccl_handle kept_datatype;
    bool is_persistent, owns_plan, op_was_freed;
    struct request *next;
} request;

/* Returns NULL without memory. Fill in its call, and then use one of the next three. */
request *new_request(served_comm *comm);
/* Writes the handle to `address`, and starts the call unless it is persistent. */
int publish_request(request *it, bool is_persistent, word address);
/* For a call that no one waits for. */
void start_unattended(request *it);
void discard_request(request *it);

/* NULL for one of MPI's own. */
request *find_request(hccl_handle handle);
int start_request(request *it);
/* After MPI has completed `running`. Reports the call's failure, and returns MPI's error code. */
int finish_request(request *it);
/* Takes a published request out of the table, and discards it. */
void retire_request(request *it);

/* If a request still needs the op, returns true and frees it after the last such one. */
bool postpone_freeing(hccl_handle op);
