#include "profiler.h"

#include "engine.h"

bool profiler_is_on;
static hccl_event *ring;
static size_t ring_room;
static uint64_t event_count, taken_count;

void hccl_start_profiler(hccl_event *events, size_t room) {
    engine_lock();
    profiler_is_on = true;
    if (room) {
        ring = events;
        ring_room = room;
        event_count = taken_count = 0;
    }
    engine_unlock();
}

size_t hccl_take_events(hccl_event *events, size_t room, uint64_t *overwritten) {
    engine_lock();
    uint64_t untaken = event_count - taken_count;
    *overwritten = untaken > ring_room ? untaken - ring_room : 0;
    taken_count += *overwritten;
    size_t count = 0;
    while (count < room && taken_count < event_count) {
        events[count++] = ring[taken_count++ % ring_room];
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
    comm->status.nanoseconds[arguments->signature.collective] += end - call->start_ns;
    if (ring_room) {
        ring[event_count++ % ring_room] = (hccl_event){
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
