/* The one dispatcher: whether a call runs here or in MPI, and what happens before either. It goes
   only by what all ranks know alike, so they all end on the same side. */
#pragma once

#include "call/recent_calls.h"
#include "call/request.h"
#include "engine/finalize.h"

typedef enum { BLOCKING, NONBLOCKING, PERSISTENT } call_mode;

/* Why MPI runs all such calls, whatever their arguments; or HCCL_RUNS_HERE. */
static inline hccl_reason reason_for_all(const communicator *comm, call_mode mode, bool is_typed) {
    bool lacks_threads = mode != BLOCKING && comm->settings->nonblocking_engine == HCCL_MPI_ITSELF;
    bool may_meet_fortran =
        mode != BLOCKING && is_typed && comm->group->family->has_open_mpis_fortran;
    return hccl_has_finalized() ? HCCL_INSIDE_FINALIZE
           : may_meet_fortran   ? HCCL_FORTRAN_REQUEST
           : lacks_threads      ? HCCL_NO_THREADS
                                : HCCL_RUNS_HERE;
}

/* Checks the call and finds its plan, or else the request's `reason`. With a `key` the call is
   remembered for `recall_request`. It may be called with the GIL. */
bool prepare_request(request *it, given_call *given, const call_key *key, python_access *ask);

/* Runs, starts or lists a prepared request. If it has a `reason`, the ranks only compare their
   calls and this one is counted; the front end then makes it in MPI's own form. */
bool dispatch(request *it, call_mode mode, python_access *ask);

/* For a request that outlives the call that made it. */
bool keep_user_datatype(request *it);
