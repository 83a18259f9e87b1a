/* Small messages that are sent without a wait. These need the engine lock. */
#pragma once

#include "mpi/calls.h"

/* Sends a copy of the message. Returns false if it cannot. */
bool outbox_send(hccl_handle comm, int peer, int tag, const void *message, size_t bytes);
/* Frees the copies that MPI is done with, and returns whether that was all of them. */
bool outbox_is_delivered(void);
