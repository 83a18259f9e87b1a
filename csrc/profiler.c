#include "profiler.h"

#include "engine.h"

bool profiler_is_on;
static hccl_event *ring;
static size_t ring_room;
static uint64_t event_count;

void hccl_start_profiler(hccl_event *events, size_t room) {
    engine_lock();
    profiler_is_on = true;
    ring = events;
    ring_room = room;
    event_count = 0;
    engine_unlock();
}

uint64_t hccl_stop_profiler(void) {
    engine_lock();
    profiler_is_on = false;
    uint64_t count = event_count;
    engine_unlock();
    return count;
}

void profiler_record(hccl_comm *comm, bool failed) {
    const hccl_run *run = &comm->run;
    if (!run->start_ns || run->arguments->handed_over) {
        return; /* It began before the profiler did, or is MPI's. */
    }
    int64_t end = now_ns();
    comm->status.nanoseconds[run->arguments->signature.collective] += end - run->start_ns;
    if (ring_room) {
        ring[event_count++ % ring_room] = (hccl_event){
            .start_ns = run->start_ns,
            .end_ns = end,
            .waited_ns = end - run->start_ns - run->busy_ns,
            .bytes = run->arguments->bytes,
            .key = comm->journal.key,
            .call = comm->journal.started,
            .signature = run->arguments->signature,
            .label = run->plan->label,
            .engine = run->call->engine,
            .failed = failed,
        };
    }
}
