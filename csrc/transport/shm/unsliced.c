/* A large call's slices are short enough for the rings, which data with gaps needs. A block without
   gaps is better read in one go, with no wait between slices. Only each end knows its own buffer,
   so the sender offers the whole block with the first slice, and the receiver takes it or not. If
   it does, both leave the block out of all later slices. */
#include "state/chunks.h"
#include "transport/shm/messages.h"

static int64_t length_of(const hccl_lane *lane, const hccl_transfer *transfer) {
    const hccl_place *place = places_of(lane, transfer);
    return block_length(blocks_of(lane, place), place->block);
}

/* ---- Sending ---- */

size_t shm_block_to_lend(const hccl_lane *lane, const hccl_transfer *send) {
    return lane->run->lends_blocks && !lane->offset ? length_of(lane, send) : 0;
}

/* The receiver answers by counting its steps, so a channel can have only one offer at a time. One
   that was withdrawn may be answered until its ack has come. */
static bool has_room_for_offer(shm_channel *channel) {
    collect_acks(channel);
    uint32_t unconfirmed = channel->sends_announced - channel->sends_confirmed;
    uint32_t since_last_offer = channel->sends_announced - channel->last_offer;
    return !channel->has_open_offer && since_last_offer >= unconfirmed;
}

static uint32_t readers_steps(const shm_channel *channel) {
    return atomic_load_explicit(&channel->theirs->unsliced_steps, memory_order_relaxed);
}

void shm_plan_offer(hccl_lane *lane, hccl_transfer *send) {
    int64_t rest = (int64_t)shm_block_to_lend(lane, send) - (int64_t)send->bytes;
    if (rest > 0) {
        shm_transfer(send)->offered_rest = rest;
        lane->run->has_offered = true;
    }
}

/* The peer reads its blocks in turn, so a second one loses nothing by waiting for the first. */
bool shm_open_offer(hccl_lane *lane, hccl_transfer *send) {
    hccl_transfer *first = (hccl_transfer *)send->previous;
    if (first && has_open_offer(first) && !shm_test_send(lane, first)) {
        return false;
    }
    shm_channel *channel = channel_of(lane, send);
    if (!has_room_for_offer(channel)) {
        shm_transfer(send)->offered_rest = 0;
        return true;
    }
    channel->has_open_offer = true;
    channel->last_offer = channel->sends_announced + 1;
    channel->steps_seen = readers_steps(channel);
    return true;
}

/* A reader's step counts as this rank's progress, or a long read would pass for a stall. */
void shm_follow_offer(hccl_lane *lane, hccl_transfer *send) {
    shm_channel *channel = channel_of(lane, send);
    uint32_t steps = readers_steps(channel);
    if (steps != channel->steps_seen) {
        channel->steps_seen = steps;
        *moved_whole(lane, send) = length_of(lane, send);
        is_transfer(lane->run) ? lane->comm->batch_progress++ : lane->comm->journal.progress++;
    }
    if (send->state != TRANSFER_DONE) {
        return;
    }
    channel->has_open_offer = false;
    if (moves_whole(lane, send)) {
        count_bytes_sent(lane->comm, send->message->peer, shm_transfer(send)->offered_rest);
        lane->comm->status.unsliced_sends++;
    }
}

/* ---- Receiving ---- */

bool shm_take_block(hccl_lane *lane, hccl_transfer *receive, const shm_descriptor *descriptor) {
    const hccl_run *run = lane->run;
    bool takes = descriptor->offers_rest && run->moved_whole && !run->staging &&
                 receive->contiguous && places_of(lane, receive)->space == HCCL_OUTPUT &&
                 length_of(lane, receive) == (int64_t)(receive->bytes + descriptor->rest);
    if (takes) {
        *moved_whole(lane, receive) = receive->bytes;
    }
    return takes;
}

static void read_step(hccl_lane *lane, const hccl_transfer *receive, shm_descriptor *descriptor,
                      hccl_chunk step) {
    const shm_peer *owner = &shm_of(lane->comm)->peers[local_rank_of(lane, receive)];
    if (shm_transfer(receive)->protocol == SHM_REGISTERED) {
        const char *block =
            mapped_data(owner, descriptor, SHM_REGISTERED, lane->comm, receive->message->peer);
        UNLOCKED(lane->comm, copy_to(lane, places_of(lane, receive), step, block + step.position));
        return;
    }
    bool was_read;
    UNLOCKED(lane->comm, was_read = hccl_read_process(owner->pid, step.address,
                                                      descriptor->offset + step.position,
                                                      step.bytes));
    if (!was_read && !descriptor->withdrawn) {
        note_fault(lane->comm, HCCL_PEER_UNREADABLE);
    }
}

void shm_continue_block(hccl_lane *lane, hccl_transfer *receive) {
    if (lane->offset) { /* This slice was posted before the offer came. */
        receive->state = TRANSFER_DONE;
        return;
    }
    shm_channel *channel = channel_of(lane, receive);
    shm_descriptor *descriptor = descriptor_of(channel, shm_transfer(receive)->ticket);
    int64_t *moved = moved_whole(lane, receive), length = length_of(lane, receive);
    hccl_chunk step = {receive->address + *moved, smaller(LONGEST_STEP, length - *moved), *moved};
    if (!descriptor->withdrawn) {
        read_step(lane, receive, descriptor, step);
        atomic_fetch_add_explicit(&channel->ours->unsliced_steps, 1, memory_order_relaxed);
    }
    if ((*moved += step.bytes) == length || descriptor->withdrawn) {
        shm_release(lane, receive);
    }
}
