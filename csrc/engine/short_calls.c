#include "engine/short_calls.h"

#include "engine/direct_call.h"
#include "engine/progress.h"
#include "engine/slice_loop.h"
#include "observe/profile.h"
#include "state/journal.h"
#include "state/registry.h"
#include "transport/shm/shm.h"

/* Setting up the slice loop costs more than a whole small call. But only it deals with a peer that
   stays away, and says whom the call awaits. So a small call does without for this long. */
static const int64_t PATIENCE = 500 * MICROSECOND;
enum { UNTIMED_STEPS = 16, LOOKS_FOR_A_PROMPT_PEER = 400 };

/* The rest of a queue is left to other communicators. */
enum { MOST_CALLS_AHEAD = HCCL_QUEUE_DEPTH / 2 };

/* ---- The running call ---- */

static bool has_patience(hccl_comm *comm) {
    if (--comm->short_steps_left) {
        return true;
    }
    int64_t now = now_ns();
    comm->short_since_ns = comm->short_since_ns ?: now;
    comm->short_steps_left = UNTIMED_STEPS;
    return now - comm->short_since_ns < PATIENCE;
}

static void leave_to_slice_loop(hccl_comm *comm, const hccl_call *call) {
    hccl_run *run = &comm->run;
    comm->short_steps_left = 0;
    slices_start(run, comm, call->plan, &call->arguments, 0);
    run->lanes[0].round = run->rounds + comm->short_round;
    run->was_posted = comm->short_stage == SHORT_POSTED;
    comm->status.short_calls_taken_over += run->was_posted || comm->short_round;
}

/* The profile needs to know from the start whom a call awaits. */
static bool take_step(hccl_comm *comm, hccl_call *call, int looks) {
    int round = comm->short_round;
    hccl_short_stage stage = comm->short_stage;
    bool stays_short = shm_advance_short(comm, call, looks);
    comm->journal.progress += comm->short_round != round || comm->short_stage != stage;
    if (comm->short_stage == SHORT_DONE) {
        comm->short_steps_left = 0;
        comm->status.short_calls++;
        return true;
    }
    comm->running = call;
    comm->run.lane_count = 0;
    if (!stays_short || profile_is_on || !has_patience(comm)) {
        leave_to_slice_loop(comm, call);
    }
    return false;
}

/* The messages of calls that began earlier come first, and a look would only disturb the writer. */
static int first_looks(const hccl_comm *comm, const hccl_call *call) {
    if (call->nonblocking) {
        return registry.busy_comms == comm;
    }
    return expects_prompt_peers() ? LOOKS_FOR_A_PROMPT_PEER : 1;
}

bool short_start(hccl_comm *comm, hccl_call *call) {
    comm->short_round = 0;
    comm->short_stage = call->was_sent_ahead ? SHORT_SENT : SHORT_UNSENT;
    comm->short_steps_left = UNTIMED_STEPS;
    comm->short_since_ns = 0;
    return take_step(comm, call, first_looks(comm, call));
}

bool short_advance(hccl_comm *comm, hccl_call *call) { return take_step(comm, call, 1); }

/* ---- The calls behind it ---- */

typedef struct {
    uintptr_t start, end;
} span;

static span span_of(const hccl_blocks *blocks) {
    int64_t to_last = larger(blocks->count - 1, 0) * blocks->stride;
    uintptr_t first = (uintptr_t)blocks->base + blocks->offset;
    return (span){first + smaller(to_last, 0), first + larger(to_last, 0) + blocks->length};
}

static bool meet(span one, span other) { return one.start < other.end && other.start < one.end; }

/* Whether its first round holds all of its sends, and `span_of` all of its buffers. A barrier
   neither overtakes nor is overtaken. */
static bool sends_at_once(const hccl_call *call) {
    const hccl_arguments *arguments = &call->arguments;
    if (!call->plan || !call->plan->round_count || !arguments->longest_block ||
        has_lengths(arguments->signature.collective) || arguments->input.offsets ||
        arguments->output.offsets || has_any_gaps(arguments) || arguments->in_other_order ||
        !shm_is_short(call) || tries_direct_path(call->comm, arguments)) {
        return false;
    }
    int later_sends = 0;
    for (int round = 1; round < call->plan->round_count; round++) {
        later_sends += rounds_of(call->plan)[round].send_count;
    }
    return !later_sends;
}

/* In place, a call sends from its output. */
static bool needs_earlier_result(const hccl_comm *comm, const hccl_call *call) {
    span input = span_of(&call->arguments.input), output = span_of(&call->arguments.output);
    const hccl_call *earlier = comm->running;
    for (; earlier != call; earlier = earlier->next) {
        span result = span_of(&earlier->arguments.output);
        if (meet(input, result) || meet(output, result)) {
            break;
        }
    }
    return earlier != call;
}

void send_ahead(hccl_comm *comm) {
    if (!sends_at_once(comm->running) ||
        !(comm->short_round || comm->short_stage == SHORT_POSTED)) {
        return;
    }
    uint64_t hash = journal_last_hash(comm);
    hccl_call *call = comm->running->next;
    for (int i = 0; call && i < MOST_CALLS_AHEAD; i++, hash = call->hash, call = call->next) {
        if (call->was_sent_ahead) {
            continue;
        }
        if (!sends_at_once(call) || needs_earlier_result(comm, call)) {
            return;
        }
        call->hash = journal_next_hash(comm, hash, &call->arguments);
        if (!(call->was_sent_ahead = shm_send_ahead(comm, call, call->hash))) {
            return;
        }
    }
}
