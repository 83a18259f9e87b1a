#include "observe/events.h"

#include "state/lock.h"

bool calls_are_timed;

static struct {
    hccl_event *ring;
    size_t ring_room;
    uint64_t event_count, taken_count;
} events;

void hccl_time_calls(hccl_event *ring, size_t room) {
    engine_lock();
    calls_are_timed = true;
    if (room) {
        events.ring = ring;
        events.ring_room = room;
        events.event_count = events.taken_count = 0;
    }
    engine_unlock();
}

size_t hccl_take_events(hccl_event *taken, size_t room, uint64_t *overwritten) {
    engine_lock();
    uint64_t untaken = events.event_count - events.taken_count;
    *overwritten = untaken > events.ring_room ? untaken - events.ring_room : 0;
    events.taken_count += *overwritten;
    size_t count = 0;
    while (count < room && events.taken_count < events.event_count) {
        taken[count++] = events.ring[events.taken_count++ % events.ring_room];
    }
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
    if (events.ring_room) {
        events.ring[events.event_count++ % events.ring_room] = (hccl_event){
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
