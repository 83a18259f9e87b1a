#include "observe/events.h"

#include "observe/ring.h"
#include "state/lock.h"

bool calls_are_timed;

static record_ring events;

void hccl_time_calls(hccl_event *ring, size_t room) {
    engine_lock();
    calls_are_timed = true;
    if (room) {
        events = (record_ring){(char *)ring, sizeof *ring, .room = room};
    }
    engine_unlock();
}

size_t hccl_take_events(hccl_event *taken, size_t room, uint64_t *overwritten) {
    engine_lock();
    size_t count = take_oldest(&events, taken, room, overwritten);
    engine_unlock();
    return count;
}

void record_event(const hccl_call *call, bool failed) {
    hccl_comm *comm = call->comm;
    const hccl_arguments *arguments = &call->arguments;
    if (!call->start_ns || arguments->handed_over) {
        return; /* It began before the timing did or not at all, or is MPI's. */
    }
    int64_t end = now_ns();
    comm->owner->status.nanoseconds[arguments->signature.collective] += end - call->start_ns;
    if (events.room) {
        *(hccl_event *)add_record(&events) = (hccl_event){
            .start_ns = call->start_ns,
            .end_ns = end,
            .waited_ns = end - call->start_ns - call->busy_ns,
            .bytes = arguments->bytes,
            .key = comm->journal.key,
            .call = comm->journal.started,
            .signature = arguments->signature,
            .label = call->plan ? call->plan->label : 0,
            .engine = call->engine,
            .failed = failed,
            .site = call->site,
        };
    }
}
