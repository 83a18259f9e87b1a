/* Waits for requests that are all MPI's own. They run as tests, for the reason in messages.h. */
#pragma once

#include <string.h>

#include "frontend/pmpi/entry.h"
#include "observe/threads.h"

/* For any of MPI's four waits. */
int wait_for_mpi(const mpi_call *call, void *handles, int count);
/* Whether it is null, or known to be a send or a receive. */
bool is_message(hccl_handle handle);
void describe_request(hccl_handle handle, wait_description *wait);

static inline void set_status_error(char *status, int code) {
    if (status) {
        memcpy(status + hccl_constants.status_error_offset, &code, sizeof code);
    }
}

/* For the profile. `status` may be NULL. */
void profile_start(const operation *what);
void profile_end(const operation *what, const void *status);
