/* Small messages that are sent without a wait. These need the engine lock. */
#pragma once

#include "mpi/calls.h"

/* Sends a copy of the message, or returns false. `sender` is any address to know it by, or NULL. */
bool outbox_send(hccl_handle comm, int peer, int tag, const void *message, size_t bytes,
                 bool synchronous, const void *sender);
/* Whether MPI is done with this sender's messages, or with all for NULL. It frees their copies. */
bool outbox_has_delivered(const void *sender);
