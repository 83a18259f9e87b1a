/* The answers that this process gives on its fabrics. These need the engine lock. */
#pragma once

#include "state.h"

/* With `leaving`, the answers say that this rank will make no more calls. */
void answer_queries(bool leaving);
/* Sends a copy of the message, and never waits. Returns false if it cannot. */
bool send_control_message(hccl_handle comm, int peer, int tag, const void *message, size_t bytes);
bool control_messages_are_delivered(void);
