/* A call of MPI's whose buffers on a device are replaced by mirrors. */
#pragma once

#include "device/queued_work.h"
#include "frontend/mirrors/mirror.h"
#include "frontend/pmpi/entry.h"

enum { MOST_ARGUMENTS = 13 };

typedef struct mirrored_call {
    mpi_function_id function;
    word arguments[MOST_ARGUMENTS];
    hccl_handle comm;
    mirror mirrors[2];   /* By SENT and RECEIVED. */
    bool stores;         /* The second one. */
    bool goes_by_status; /* That one is not fetched, and only what has arrived is stored. */
    bool is_left_to_mpi; /* It has no mirrors, and only waits for its streams. */
    queued_work *work;
    held_resources held;
    /* While it has a request. */
    hccl_handle handle, in_mpi; /* The program's, which may be a proxy, and MPI's. */
    bool is_persistent, is_active, has_no_proxy;
    struct mirrored_call *next;
} mirrored_call;

extern bool mpi_knows_devices;

/* Compiled code that was written for a CUDA-aware MPI synchronises by itself. A wait for all of its
   streams would cost it its overlap, and could deadlock with a kernel that waits for a peer. */
static inline bool goes_straight_to_mpi(void) {
    return !hccl_has_device_driver() || (mpi_knows_devices && !from_python.arguments.count);
}

/* Those that return NULL or false have said why in `device_failure`. */

mirrored_call *new_mirrored_call(const mpi_call *call, hccl_handle comm);
void free_mirrored_call(mirrored_call *it);

/* Makes the call wait for the buffer's streams, if it is on a device. Pinned memory gets a device
   here if it belongs to an array that names a stream. */
bool add_streams_of(mirrored_call *it, call_buffer *buffer);

/* Between the polls of a wait that has lasted so many ns. */
void pause_after(int64_t waited);

/* Before MPI's call or start: notes the program's queued work, and fetches what MPI will read. */
bool prepare_mirrors(mirrored_call *it);
/* After MPI has ended it without an error. It does nothing unless the call is active. */
bool deliver_mirrors(mirrored_call *it, const void *status);

static inline int call_mpi(mpi_function_id function, const word *arguments) {
    return the_interposer->pass_beyond(function, arguments);
}

/* Gives the last refusal, or else `device_failure`, to the error handler. Returns its code. */
int report_refusal_on(hccl_handle comm);
int report_device_failure(mpi_function_id function, hccl_handle comm);
/* For a call that MPI has not got. Its peers may be blocked inside MPI, where no error reaches
   them, and if the program went on they would take its next call's data for this one's. */
_Noreturn void end_job_for_device_failure(mpi_function_id function);
