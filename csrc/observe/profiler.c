#include "observe/profiler.h"

#include "state/lock.h"

bool profiler_is_on;

static struct {
    hccl_event *ring;
    size_t ring_room;
    uint64_t event_count, taken_count;
} profiler;

void hccl_start_profiler(hccl_event *events, size_t room) {
    engine_lock();
    profiler_is_on = true;
    if (room) {
        profiler.ring = events;
        profiler.ring_room = room;
        profiler.event_count = profiler.taken_count = 0;
    }
    engine_unlock();
}

size_t hccl_take_events(hccl_event *events, size_t room, uint64_t *overwritten) {
    engine_lock();
    uint64_t untaken = profiler.event_count - profiler.taken_count;
    *overwritten = untaken > profiler.ring_room ? untaken - profiler.ring_room : 0;
    profiler.taken_count += *overwritten;
    size_t count = 0;
    while (count < room && profiler.taken_count < profiler.event_count) {
        events[count++] = profiler.ring[profiler.taken_count++ % profiler.ring_room];
    }
    engine_unlock();
    return count;
}

void profiler_record(const hccl_call *call, bool failed) {
    hccl_comm *comm = call->comm;
    const hccl_arguments *arguments = &call->arguments;
    if (!call->start_ns || arguments->handed_over) {
        return; /* It began before the profiler did or not at all, or is MPI's. */
    }
    int64_t end = now_ns();
    comm->owner->status.nanoseconds[arguments->signature.collective] += end - call->start_ns;
    if (profiler.ring_room) {
        profiler.ring[profiler.event_count++ % profiler.ring_room] = (hccl_event){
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
        };
    }
}
