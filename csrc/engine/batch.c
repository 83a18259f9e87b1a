/* Each transfer of a batch is a run of its own in the slice loop, so that none holds up another.
   Only those with the same peer and direction, which make a channel, take turns.

   The two ends swap headers in the first slice. The data leaves at once, but the receiver takes it
   only if the headers agree, and the sender is done only when it has seen that. */
#include "engine/batch.h"

#include <stdlib.h>

#include "engine/slice_loop.h"
#include "state/lock.h"
#include "state/workspace.h"

enum { SHARED_SLICE_BYTES = 128 << 10, P2P_SLICE_BYTES = 2 << 20, UNSLICED_PAST = 1 << 20 };
enum { OWN_HEADER, PEERS_HEADER, DATA };

/* Room for the longer plan, which is the receiver's. */
typedef union {
    hccl_plan header;
    char bytes[sizeof(hccl_plan) + 2 * sizeof(hccl_round) + 3 * sizeof(hccl_message) +
               3 * sizeof(hccl_place)];
} transfer_plan;

typedef struct {
    transfer_plan plan;
    hccl_arguments arguments;
    hccl_run run;
} running_transfer;

typedef struct {
    bool is_done;
    running_transfer *running;
    hccl_workspace *copy; /* Of a send that may overlap a receive. */
    hccl_blocks data;
} item_state;

typedef struct hccl_batch {
    int first_open;
    bool sends, receives;
    item_state items[];
} hccl_batch;

static void write_plan(hccl_plan *plan, const hccl_call *call, const hccl_batch_item *item) {
    const hccl_comm *comm = call->comm;
    bool shared = comm->settings.peers[item->peer].local_rank >= 0;
    int64_t fitting = larger(HCCL_ALIGNMENT, comm->settings.buffer_size / 2);
    /* If data goes one way only, a ring puts both cores to work on it. */
    bool may_skip_ring = comm->settings.single_copy && call->batch->sends && call->batch->receives;
    *plan = (hccl_plan){
        .slice_bytes = smaller(shared ? SHARED_SLICE_BYTES : P2P_SLICE_BYTES, fitting),
        .link = HCCL_SHARED_MEMORY,
        .races_links = may_skip_ring,
        .unsliced_past = may_skip_ring && item->data.length > UNSLICED_PAST ? UNSLICED_PAST : 0,
        .parts = 1,
        .lanes = 1,
        .round_count = item->sending ? 1 : 2,
        .message_count = 3,
        .widest_round = 3,
    };
    hccl_round *rounds = (hccl_round *)rounds_of(plan);
    rounds[0] = (hccl_round){.receive_count = 1, .send_count = item->sending ? 2 : 1};
    if (!item->sending) {
        rounds[1] = (hccl_round){.first_message = 2, .receive_count = 1};
    }
    hccl_message *messages = (hccl_message *)messages_of(plan);
    hccl_message message = {.peer = item->peer, .place_count = 1, .previous = -1};
    messages[0] = messages[1] = messages[2] = message;
    messages[0].first_place = PEERS_HEADER;
    messages[1].first_place = OWN_HEADER;
    messages[2].first_place = DATA;
    messages[2].same_as = 1;
    messages[2].previous = item->sending ? 1 : -1;
    hccl_place *places = (hccl_place *)places_in(plan);
    places[OWN_HEADER] = (hccl_place){.space = HCCL_HEADER, .slot = OWN_HEADER};
    places[PEERS_HEADER] = (hccl_place){.space = HCCL_HEADER, .slot = PEERS_HEADER};
    places[DATA] = (hccl_place){.space = item->sending ? HCCL_INPUT : HCCL_OUTPUT};
}

static bool *channel_is_busy(const hccl_comm *comm, const hccl_batch_item *item) {
    return &comm->batch_channels_busy[2 * item->peer + item->sending];
}

static void start_transfer(hccl_call *call, const hccl_batch_item *item, item_state *state) {
    hccl_comm *comm = call->comm;
    running_transfer *running = state->running = malloc(sizeof *running);
    if (!running) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
        return;
    }
    *channel_is_busy(comm, item) = true;
    int64_t bytes = item->data.length;
    write_plan(&running->plan.header, call, item);
    running->arguments =
        (hccl_arguments){.input = state->data, .output = state->data, .longest_block = bytes};
    bool upward = item->sending == (comm->settings.rank < item->peer);
    slices_start(&running->run, comm, &running->plan.header, &running->arguments,
                 upward ? HCCL_BATCH_UPWARD : HCCL_BATCH_DOWNWARD);
    if (running->run.workspace) {
        running->run.headers[OWN_HEADER] =
            (hccl_transfer_header){bytes, bytes ? item->dtype : 0, item->order};
    }
}

static void end_transfer(hccl_comm *comm, const hccl_batch_item *item, item_state *state) {
    *channel_is_busy(comm, item) = false;
    free(state->running);
    state->running = NULL;
    state->is_done = true;
}

static bool advance_transfer(hccl_call *call, const hccl_batch_item *item, item_state *state) {
    hccl_comm *comm = call->comm;
    if (!state->running && !*channel_is_busy(comm, item)) {
        start_transfer(call, item, state);
    }
    if (!state->running) {
        return false;
    }
    hccl_run *run = &state->running->run;
    bool moved = slices_advance(run);
    if (moved && item->sending) {
        slices_advance(run); /* It announces its next slice before this rank turns to reading. */
    }
    if (comm->status.fault == HCCL_TRANSFER_MISMATCH) {
        comm->status.mismatch = (hccl_transfer_mismatch){call->arguments.signature.collective,
                                                         item->peer,
                                                         item->number,
                                                         item->sending,
                                                         run->headers[OWN_HEADER],
                                                         run->headers[PEERS_HEADER]};
    } else if (!is_stopped(comm) && !run->lanes_left) {
        slices_finish(run);
        end_transfer(comm, item, state);
        free(state->copy);
        state->copy = NULL;
    }
    return moved;
}

static bool advance_transfers(hccl_call *call, bool sending) {
    hccl_batch *batch = call->batch;
    bool moved = false;
    for (int i = batch->first_open; i < call->arguments.item_count; i++) {
        const hccl_batch_item *item = &call->arguments.items[i];
        if (item->sending == sending && !batch->items[i].is_done && !is_stopped(call->comm)) {
            moved |= advance_transfer(call, item, &batch->items[i]);
        }
    }
    return moved;
}

static void copy_own_item(hccl_comm *comm, const hccl_blocks *target, hccl_blocks source) {
    hccl_view to = block_view(target, 0), from = block_view(&source, 0);
    if (!target->device && !source.device) {
        UNLOCKED_COPY(comm, source.length, hccl_copy_between(&to, 0, &from, 0, source.length));
        return;
    }
    hccl_workspace *copy = copy_blocks(comm, &source);
    if (copy) {
        copy_for_call(comm, target->device, TO_DEVICE, &to, source.base + source.offset,
                      source.length);
    } else {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
    }
    free(copy);
}

/* The arguments have been checked: a rank's sends to itself pair up with its receives. */
static void copy_own_items(const hccl_call *call) {
    const hccl_batch_item *items = call->arguments.items;
    item_state *states = call->batch->items;
    int own = call->comm->settings.rank;
    for (int send = 0, receive = 0; send < call->arguments.item_count; send++) {
        if (items[send].peer != own || !items[send].sending) {
            continue;
        }
        while (items[receive].peer != own || items[receive].sending) {
            receive++;
        }
        if (items[send].data.length) {
            copy_own_item(call->comm, &states[receive].data, states[send].data);
        }
        states[send].is_done = states[receive++].is_done = true;
        free(states[send].copy);
        states[send].copy = NULL;
    }
}

static bool start_batch(hccl_call *call) {
    hccl_comm *comm = call->comm;
    int count = call->arguments.item_count;
    if (!comm->batch_channels_busy) {
        comm->batch_channels_busy = calloc(2 * comm->settings.size, sizeof(bool));
    }
    call->batch = calloc(1, sizeof *call->batch + count * sizeof(item_state));
    if (!call->batch || !comm->batch_channels_busy) {
        return false;
    }
    for (int i = 0; i < count; i++) {
        const hccl_batch_item *item = &call->arguments.items[i];
        item_state *state = &call->batch->items[i];
        state->data = item->data;
        *(item->sending ? &call->batch->sends : &call->batch->receives) = true;
        if (item->meets_output && !(state->copy = copy_blocks(comm, &state->data))) {
            return false;
        }
    }
    copy_own_items(call);
    return !comm->status.fault;
}

bool batch_advance(hccl_call *call, bool *complete) {
    hccl_comm *comm = call->comm;
    bool moved = !call->batch;
    if (!call->batch && !start_batch(call)) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
        return false;
    }
    hccl_batch *batch = call->batch;
    /* Sends come first, so that peers have work while this rank reads. */
    moved |= advance_transfers(call, true);
    moved |= advance_transfers(call, false);
    while (batch->first_open < call->arguments.item_count &&
           batch->items[batch->first_open].is_done) {
        batch->first_open++;
    }
    comm->batch_progress += moved;
    if ((*complete = batch->first_open == call->arguments.item_count)) {
        free(batch);
        call->batch = NULL;
    }
    return moved;
}

bool batches_share_a_channel(const hccl_call *batch, const hccl_call *other) {
    if (!is_batch(other->arguments.signature.collective)) {
        return false;
    }
    for (int i = 0; i < batch->arguments.item_count; i++) {
        for (int k = 0; k < other->arguments.item_count; k++) {
            const hccl_batch_item *own = &batch->arguments.items[i];
            const hccl_batch_item *theirs = &other->arguments.items[k];
            if (own->peer == theirs->peer && own->sending == theirs->sending) {
                return true;
            }
        }
    }
    return false;
}

/* Those beside the queue, and then the one at its head. */
static hccl_call *next_open_batch(const hccl_comm *comm, const hccl_call *after) {
    if (after && after == comm->first_call) {
        return NULL;
    }
    hccl_call *call = after ? after->next : comm->blocking_batches;
    while (call && !call->batch) {
        call = call->next;
    }
    return call ? call : comm->first_call && comm->first_call->batch ? comm->first_call : NULL;
}

const hccl_call *first_open_batch(const hccl_comm *comm) { return next_open_batch(comm, NULL); }

void batches_abandon(hccl_comm *comm) {
    for (hccl_call *call = NULL; (call = next_open_batch(comm, call));) {
        for (int i = 0; i < call->arguments.item_count; i++) {
            item_state *state = &call->batch->items[i];
            workspace_retain(comm, state->copy);
            if (state->running) {
                slices_abandon(&state->running->run);
                end_transfer(comm, &call->arguments.items[i], state);
            }
        }
        free(call->batch);
        call->batch = NULL;
    }
}

static bool awaits_header(const hccl_run *run) {
    const hccl_lane *lane = run->lanes;
    return !lane->offset && lane->round == run->rounds && lane->phase == LANE_RECEIVING;
}

int find_batch_blocker(const hccl_call *call) {
    for (int i = 0; call->batch && i < call->arguments.item_count; i++) {
        if (call->batch->items[i].running) {
            return call->arguments.items[i].peer;
        }
    }
    return -1;
}

void hccl_list_batch_peers(hccl_comm *comm, bool *awaited, bool *absent) {
    engine_lock();
    for (const hccl_call *call = NULL; (call = next_open_batch(comm, call));) {
        for (int i = 0; i < call->arguments.item_count; i++) {
            const running_transfer *running = call->batch->items[i].running;
            int peer = call->arguments.items[i].peer;
            awaited[peer] |= running != NULL;
            absent[peer] |= running && awaits_header(&running->run);
        }
    }
    engine_unlock();
}
