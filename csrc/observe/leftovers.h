/* What hccl_mpi/pytest_plugin must know of MPI's objects to clear up after a failed test. */
#pragma once

#include "mpi/library.h"

typedef struct {
    hccl_handle handle;
    /* The same on all its ranks, and no other has it. 0 if no such number is known. */
    uint64_t id;
    uint64_t collective_calls; /* That this rank has begun in MPI. */
} hccl_live_comm;

/* The program's communicators. Returns how many. */
int hccl_list_live_comms(hccl_live_comm *comms, int room);

typedef enum {
    HCCL_NO_MESSAGE, /* Or it has been freed, or has passed us by. */
    HCCL_OPEN_SEND,
    HCCL_OPEN_RECEIVE,
    HCCL_OPEN_EXCHANGE
} hccl_message_kind;

hccl_message_kind hccl_kind_of_message(hccl_handle request);
