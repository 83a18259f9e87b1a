/* The front end for Python, as cffi sees it. The rest takes Python objects, and needs the GIL. */
#pragma once

#include <stdint.h>

/* The parameters of mpi4py's collectives. */
typedef enum { SEND, RECEIVE, COUNTS, OP, ROOT, INFO, PARAMETER_COUNT } parameter_role;

/* Those of its sends and receives. Both halves have the same order. */
typedef enum {
    SEND_BUFFER,
    DEST,
    SEND_TAG,
    RECEIVE_BUFFER,
    SOURCE,
    RECEIVE_TAG,
    STATUS,
    MESSAGE_PARAMETER_COUNT
} message_role;

/* Those of its waits, tests and starts. */
typedef enum { REQUESTS, STATUSES, REQUEST_PARAMETER_COUNT } request_role;

/* The ways in which a buffer names the type of its elements. */
typedef enum { NUMPY_DTYPE, BUFFER_FORMAT, TYPE_CODE, DLPACK_TYPE } type_notation;

/* Adds the functions and types that take Python objects to the module at this address. */
void hccl_add_entry(uintptr_t module);
