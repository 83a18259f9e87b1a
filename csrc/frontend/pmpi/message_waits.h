/* Waits for requests that are all MPI's own. They run as tests, for the reason in messages.h. */
#pragma once

#include <string.h>

#include "call/wait.h"
#include "frontend/pmpi/entry.h"
#include "mpi/pmpi.h"
#include "observe/open_requests.h"
#include "to_python/gil.h"

/* Our Python methods may come with the GIL, and must not keep it in a wait that lasts. */
static inline PyThreadState *lend_gil(const mpi_call *call) {
    return is_from_wrapped_method(call) && has_gil() ? PyEval_SaveThread() : NULL;
}

static inline void take_back_gil(PyThreadState *lender) {
    if (lender) {
        PyEval_RestoreThread(lender);
    }
}

enum { UNTIMED_POLLS = 128 };

bool keep_awaiting(const mpi_call *call, bool (*is_over)(void *), wait_describer *describe,
                   void *context);

/* Returns false if an error has ended the wait. */
static inline __attribute__((always_inline)) bool
await_mpi(const mpi_call *call, bool (*is_over)(void *), wait_describer *describe, void *context) {
    for (int polls = 0; !is_over(context); polls++) {
        if (polls == UNTIMED_POLLS || !wait_policy.yield_after_ns) {
            return keep_awaiting(call, is_over, describe, context);
        }
    }
    return true;
}

/* Leaves the whole wait to MPI. */
int pass_on_wait(const mpi_call *call);

/* For any of MPI's four waits. */
int wait_for_mpi(const mpi_call *call, void *handles, int count);
/* For a Waitall that has been entered, and whose first requests have ended. The next one may have
   ended with `error`. */
int finish_waitall(const mpi_call *call, int ended, int error);
/* Whether it is null, or known to be a send or a receive. */
bool is_message(hccl_handle handle);
void describe_request(hccl_handle handle, wait_description *wait);

static inline int test_and_forget(void *request, int *flag, void *status) {
    hccl_handle before = read_handle(request, 0);
    int error = NEXT(CALL_Test, request, flag, status);
    if ((*flag || error) && read_handle(request, 0) != before) {
        forget_request(before);
    }
    return error;
}

static inline void set_status_error(char *status, int code) {
    if (status) {
        memcpy(status + hccl_constants.status_error_offset, &code, sizeof code);
    }
}

/* For the profile. `status` may be NULL. */
void profile_start(const operation *what);
void profile_end(const operation *what, const void *status);
