#include "frontend/mirrors/mirrored_call.h"

#include <sched.h>
#include <stdlib.h>

#include "frontend/pmpi/errors.h"
#include "mpi/pmpi.h"
#include "observe/observed_comms.h"
#include "to_python/streams.h"

static const int64_t NAPS_AFTER = MILLISECOND, LONGEST_NAP = 500 * MICROSECOND;

bool mpi_knows_devices;

mirrored_call *new_mirrored_call(const mpi_call *call, hccl_handle comm) {
    mirrored_call *it = calloc(1, sizeof *it);
    if (!it) {
        fail_on_device("the host is out of memory");
        return NULL;
    }
    it->function = call->function;
    it->comm = comm;
    memcpy(it->arguments, call->arguments, ARITIES[call->function] * sizeof(word));
    hold_nothing(&it->held);
    return it;
}

void free_mirrored_call(mirrored_call *it) {
    if (it) {
        close_mirror(&it->mirrors[SENT]);
        close_mirror(&it->mirrors[RECEIVED]);
        free_queued_work(it->work);
        release_held(&it->held);
        free(it);
    }
}

/* ---- Streams ---- */

bool add_streams_of(mirrored_call *it, call_buffer *buffer) {
    word start = addresses_of(buffer).low;
    hccl_device *device = buffer->memory.device ?: device_of_buffer_at(start);
    if (!device) {
        return true;
    }
    python_arguments given = from_python.arguments;
    int arrays = add_streams_of_arguments(&it->work, device, start, given.each, given.count,
                                          it->is_persistent ? &it->held : NULL);
    if (arrays > 0) {
        buffer->memory.device = buffer->blocks.device = device;
    } else if (arrays < 0 ||
               (buffer->memory.device && !add_stream(&it->work, device, UNKNOWN_STREAM, NULL))) {
        return fail_on_device("the host is out of memory");
    }
    return true;
}

typedef struct {
    queued_work *work;
    bool succeeded;
} stream_wait;

void pause_after(int64_t waited) {
    waited < NAPS_AFTER ? (void)sched_yield() : nap(smaller(waited / 32, LONGEST_NAP));
}

static void poll_streams(void *context) {
    stream_wait *wait = context;
    bool is_done;
    for (int64_t began = now_ns();
         (wait->succeeded = test_queued_work(wait->work, &is_done)) && !is_done;) {
        pause_after(now_ns() - began);
    }
}

/* The stream may hold a Python function. */
static bool await_streams(mirrored_call *it) {
    stream_wait wait = {it->work, false};
    python.without_gil(poll_streams, &wait);
    return wait.succeeded;
}

/* ---- Before and after MPI ---- */

bool prepare_mirrors(mirrored_call *it) {
    if (it->is_persistent) { /* The program may be using another stream by now. */
        forget_streams(it->work);
        recall_streams(from_python.exception ? it->work : NULL, stream_of_python_array);
    }
    mark_queued_work(it->work);
    if (it->is_left_to_mpi) {
        device_counts.passed_to_mpi++;
        return await_streams(it);
    }
    device_counts.staged_for_mpi++;
    for (int side = SENT; side <= (it->goes_by_status ? SENT : RECEIVED); side++) {
        mirror *each = &it->mirrors[side];
        if (each->blocks.device &&
            !(await_streams(it) && fetch_mirror(each, side == RECEIVED && it->stores))) {
            return false;
        }
    }
    return true;
}

static int64_t bytes_received(const void *status) {
    int was_cancelled = false;
    int64_t bytes = 0;
    PMPI(Test_cancelled, status, &was_cancelled);
    if (!was_cancelled) {
        PMPI(Get_elements_x, status, mpi.byte, &bytes);
    }
    return bytes;
}

bool deliver_mirrors(mirrored_call *it, const void *status) {
    const mirror *received = &it->mirrors[RECEIVED];
    bool was_active = it->is_active;
    it->is_active = false;
    if (!was_active || !it->stores || !received->blocks.device) {
        return true;
    }
    int64_t bytes = it->goes_by_status ? bytes_received(status) : received->bytes;
    return bytes <= 0 || (await_streams(it) && store_mirror(received, bytes));
}

/* ---- Errors ---- */

int report_refusal_on(hccl_handle comm) {
    int code = code_of_refusal(NULL);
    PMPI(Comm_call_errhandler, comm, code);
    return code;
}

int report_device_failure(mpi_function_id function, hccl_handle comm) {
    refuse(HCCL_CALL_FAILED, "MPI_%s failed on a GPU buffer: %s", FUNCTION_NAMES[function],
           device_failure);
    return report_refusal_on(comm);
}

void end_job_for_device_failure(mpi_function_id function) {
    refuse(HCCL_CALL_FAILED,
           "MPI_%s failed on a GPU buffer: %s. Ending the job, since other ranks may wait for "
           "that call",
           FUNCTION_NAMES[function], device_failure);
    code_of_refusal(NULL);
    abort_job(job_comm() ?: mpi.comm_self);
}
