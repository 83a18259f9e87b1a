#include "engine/direct_call.h"

#include <stdio.h>
#include <string.h>

#include "engine/direct_steps.h"
#include "engine/meeting.h"
#include "kernels/float_mode.h"
#include "state/lock.h"
#include "state/workspace.h"

enum { LARGEST_STAGED_BYTES = 512 << 10, NO_DATA = -1 };

/* Each ends with a meeting. */
typedef enum {
    VOTE,
    CLAIM, /* Of the exported buffer. It repeats until all ranks hold theirs at once. */
    PUBLISH_PROOF,
    CHECK_PROOF,
    PUBLISH,
    COMBINE,
    COLLECT,
} direct_step;

/* What a rank brings to a meeting. */
typedef struct {
    bool is_willing, needs_proof, holds_buffer;
    int dtype;
    int64_t longest_block, buffer_bytes;
    uint64_t pair_checksum; /* Those of all ranks cancel out if their counts match. */
    device_memory_handle handle;
    char failure[HCCL_DEVICE_FAILURE_BYTES]; /* Of the set-up. It makes all ranks decline. */
} rank_record;

typedef struct direct_call {
    hccl_comm *comm;
    hccl_workspace *home; /* Where all this lies. After a failure MPI may still write a record. */
    direct_step step;
    enum { STEP_DUE, STEP_ON_DEVICE, STEP_IN_MEETING } phase;
    buffer_claim claim;
    direct_slice slice;
    meeting meeting;
    rank_record records[];
} direct_call;

const char *hccl_why_not_direct(const hccl_comm *comm, hccl_signature signature,
                                int64_t longest_block) {
    int size = comm->settings.size;
    if (!has_direct_steps(signature)) {
        return "this collective or op has no direct form";
    }
    hccl_collective sized =
        has_pair_counts(signature.collective) ? HCCL_ALLTOALL : signature.collective;
    if (hccl_size_class(sized, size, longest_block) <= LARGEST_STAGED_BYTES) {
        return "the call has at most 512 KiB";
    }
    bool ranks_fit = size > 1 && size <= MOST_RANKS_IN_MEETING;
    for (int rank = 0; ranks_fit && rank < size; rank++) {
        ranks_fit = comm->settings.peers[rank].local_rank >= 0;
    }
    return ranks_fit ? NULL : "the direct path needs 2 to 16 ranks that all share memory";
}

/* ---- This rank's vote ---- */

static bool is_whole_on_device(const hccl_blocks *blocks, int rank) {
    bool is_empty = blocks->count == 1 && !block_length(blocks, rank);
    return is_empty || (blocks->device && !blocks->has_gaps);
}

/* GPUs always round to nearest, and keep tiny numbers. */
static bool is_willing(const hccl_comm *comm, const hccl_call *call) {
    const hccl_arguments *arguments = &call->arguments;
    int rank = comm->settings.rank;
    return !comm->owner->status.direct_failure[0] &&
           (arguments->input.device || arguments->output.device) &&
           is_whole_on_device(&arguments->input, rank) &&
           is_whole_on_device(&arguments->output, rank) && !arguments->input_meets_output &&
           !((arguments->input_order | arguments->output_order) & BY_VIEWS_INDICES) &&
           is_default_float_mode(call->float_mode);
}

static uint64_t term_for(int sender, int receiver, int64_t bytes) {
    return mix(mix(mix(1, sender), receiver), bytes);
}

/* Each block enters once at its sender and once at its receiver. */
static uint64_t checksum_of_pairs(const hccl_arguments *arguments, int rank, int size) {
    int collective = arguments->signature.collective, root = arguments->signature.root;
    bool gathers = collective == HCCL_GATHERV, scatters = collective == HCCL_SCATTERV;
    uint64_t checksum = 0;
    for (int peer = 0; has_pair_counts(collective) && peer < size; peer++) {
        if (gathers ? peer == root : !scatters || rank == root) {
            checksum ^=
                term_for(rank, peer, block_length(&arguments->input, gathers ? rank : peer));
        }
        if (scatters ? peer == root : !gathers || rank == root) {
            checksum ^=
                term_for(peer, rank, block_length(&arguments->output, scatters ? rank : peer));
        }
    }
    return checksum;
}

static rank_record *own_record(direct_call *it) { return &it->records[it->slice.rank]; }

void direct_start(hccl_comm *comm) {
    int rank = comm->settings.rank, size = comm->settings.size;
    size_t bytes = sizeof(direct_call) + size * sizeof(rank_record);
    hccl_workspace *home = workspace_lease(bytes);
    if (!home) {
        comm->running = NULL; /* There are no slices to abandon. */
        note_fault(comm, HCCL_OUT_OF_MEMORY);
        return;
    }
    direct_call *it = memset(home->room, 0, bytes);
    it->comm = comm;
    it->home = home;
    it->claim.priority = comm->journal.records[comm->journal.started % HCCL_JOURNAL_LENGTH].hash;
    const hccl_arguments *arguments = &comm->running->arguments;
    it->slice = (direct_slice){arguments, .rank = rank, .size = size};
    rank_record *own = own_record(it);
    own->is_willing = is_willing(comm, comm->running);
    own->needs_proof = !comm->owner->has_proved_direct_path;
    own->dtype = arguments->bytes ? arguments->signature.dtype : NO_DATA;
    own->longest_block = arguments->longest_block;
    own->pair_checksum = checksum_of_pairs(arguments, rank, size);
    prepare_meetings(&it->meeting, comm, it->records, sizeof *it->records);
    it->phase = STEP_IN_MEETING;
    begin_meeting(&it->meeting);
    comm->direct = it;
}

/* ---- Taking a step ---- */

static bool export_buffer(direct_call *it) {
    const hccl_arguments *arguments = it->slice.arguments;
    const exported_buffer *own = it->slice.own = own_exported_buffer(
        arguments->input.device ?: arguments->output.device, it->comm->settings.buffer_size);
    if (own) {
        own_record(it)->buffer_bytes = own->bytes;
        own_record(it)->handle = own->handle;
    }
    return own;
}

static bool open_buffers(direct_call *it) {
    direct_slice *slice = &it->slice;
    int64_t smallest = slice->own->bytes;
    for (int rank = 0; rank < slice->size; rank++) {
        if (rank == slice->rank) {
            slice->buffers[rank] = slice->own->address;
        } else if (!open_peers_buffer(&it->records[rank].handle, &slice->buffers[rank])) {
            return false;
        }
        smallest = smaller(smallest, it->records[rank].buffer_bytes);
    }
    slice->window = direct_window(slice, smallest);
    return true;
}

static bool do_step(direct_call *it) {
    direct_slice *slice = &it->slice;
    switch (it->step) {
    case CLAIM:
        return !own_record(it)->holds_buffer || export_buffer(it);
    case PUBLISH_PROOF:
        return open_buffers(it) && publish_proof(slice, it->claim.priority);
    case CHECK_PROOF:
        return check_proof(slice, it->claim.priority);
    case PUBLISH:
        return (slice->window || open_buffers(it)) && publish_slice(slice);
    case COMBINE:
        return combine_slice(slice);
    default:
        return collect_slice(slice);
    }
}

static bool moves_data(const direct_call *it) { return it->step >= PUBLISH; }

static bool mark_end_of_step(const exported_buffer *own) {
    return device_driver->record(own->device, own->event, own->stream);
}

static void begin_step(direct_call *it) {
    if (it->step == CLAIM) {
        own_record(it)->holds_buffer = try_claim(&it->claim);
    }
    bool succeeded;
    UNLOCKED(it->comm,
             succeeded = do_step(it) && (!moves_data(it) || mark_end_of_step(it->slice.own)));
    if (!succeeded && moves_data(it)) {
        note_device_fault(it->comm);
    } else if (!succeeded) {
        snprintf(own_record(it)->failure, HCCL_DEVICE_FAILURE_BYTES, "%s", device_failure);
    }
}

static bool device_has_finished(direct_call *it) {
    const exported_buffer *own = it->slice.own;
    bool has_finished = !moves_data(it);
    if (!has_finished && !device_driver->query(own->device, own->event, &has_finished)) {
        note_device_fault(it->comm);
    }
    return has_finished;
}

/* ---- After a meeting ---- */

/* Returns what holds for the ranks together. Where types or counts differ, the call's plan knows
   whether that is allowed. */
static rank_record merge_records(const direct_call *it) {
    rank_record all = {.is_willing = true, .holds_buffer = true, .dtype = NO_DATA};
    char *first_failure = it->comm->owner->status.direct_failure;
    for (int rank = 0; rank < it->slice.size; rank++) {
        const rank_record *record = &it->records[rank];
        all.is_willing &= record->is_willing && !record->failure[0];
        all.holds_buffer &= record->holds_buffer;
        all.needs_proof |= record->needs_proof;
        all.dtype = all.dtype == NO_DATA ? record->dtype : all.dtype;
        all.is_willing &= record->dtype == all.dtype || record->dtype == NO_DATA;
        all.longest_block = larger(all.longest_block, record->longest_block);
        all.pair_checksum ^= record->pair_checksum;
        if (record->failure[0] && !first_failure[0]) {
            snprintf(first_failure, HCCL_DIRECT_FAILURE_BYTES, "on rank %d, %s", rank,
                     record->failure);
        }
    }
    return all;
}

static direct_outcome choose_next_step(direct_call *it) {
    const hccl_arguments *arguments = it->slice.arguments;
    rank_record all = merge_records(it);
    if (!all.is_willing || all.pair_checksum ||
        hccl_why_not_direct(it->comm, arguments->signature, all.longest_block)) {
        /* The meetings have spread each rank's order further than the call's plan may. */
        it->comm->orders = arguments->input_order;
        return DIRECT_DECLINED;
    }
    switch (it->step) {
    case VOTE:
        enter_claim(&it->claim);
        it->step = CLAIM;
        break;
    case CLAIM:
        if (all.holds_buffer) {
            it->step = all.needs_proof ? PUBLISH_PROOF : PUBLISH;
        } else {
            yield_claim(&it->claim);
        }
        break;
    case PUBLISH_PROOF:
        it->step = CHECK_PROOF;
        break;
    case CHECK_PROOF:
        it->comm->owner->has_proved_direct_path = true;
        it->step = PUBLISH;
        break;
    case PUBLISH:
        it->step = combines_slices(arguments->signature.collective) ? COMBINE : COLLECT;
        break;
    case COMBINE:
        it->step = COLLECT;
        break;
    case COLLECT:
        it->slice.offset += it->slice.window;
        it->step = PUBLISH;
        break;
    }
    return it->slice.offset < all.longest_block ? DIRECT_RUNNING : DIRECT_DONE;
}

direct_outcome direct_advance(hccl_comm *comm, bool *moved) {
    direct_call *it = comm->direct;
    if (it->phase == STEP_DUE) {
        begin_step(it);
        it->phase = STEP_ON_DEVICE;
        *moved = true;
    }
    if (it->phase == STEP_ON_DEVICE && !is_stopped(comm) && device_has_finished(it)) {
        begin_meeting(&it->meeting);
        it->phase = STEP_IN_MEETING;
    }
    if (it->phase != STEP_IN_MEETING || !advance_meeting(&it->meeting, moved)) {
        return DIRECT_RUNNING;
    }
    it->phase = STEP_DUE;
    direct_outcome outcome = choose_next_step(it);
    comm->owner->status.direct_calls += outcome == DIRECT_DONE;
    if (outcome != DIRECT_RUNNING) {
        withdraw_claim(&it->claim, false);
        workspace_return(it->home);
        comm->direct = NULL;
    }
    return outcome;
}

void direct_abandon(hccl_comm *comm) {
    direct_call *it = comm->direct;
    const exported_buffer *own = it->slice.own;
    if (moves_data(it)) {
        UNLOCKED(comm, device_driver->await_stream(own->device, own->stream));
    }
    withdraw_claim(&it->claim, it->step > CLAIM);
    workspace_retain(comm, it->home);
    comm->direct = NULL;
}
