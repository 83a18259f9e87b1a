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
    const hccl_run *run = lane->run;
    bool lends = run->moved_whole && run->arguments->bytes >= run->plan->unsliced_from &&
                 !run->staging && !lane->offset;
    return lends ? length_of(lane, send) : 0;
}

/* The answer is a count, so a channel can have only one open offer. That of a call which fails is
   never closed: the channel then keeps to slices. */
void shm_offer_block(hccl_lane *lane, hccl_transfer *send) {
    shm_channel *channel = channel_of(lane, send);
    int64_t rest = (int64_t)shm_block_to_lend(lane, send) - (int64_t)send->bytes;
    if (rest > 0 && !channel->has_open_offer) {
        channel->has_open_offer = true;
        shm_transfer(send)->offered_rest = rest;
        lane->run->open_offers++;
    }
}

void shm_close_offer(hccl_lane *lane, hccl_transfer *send) {
    shm_channel *channel = channel_of(lane, send);
    uint32_t taken = atomic_load_explicit(&channel->theirs->offers_taken, memory_order_relaxed);
    if (taken != channel->offers_seen_taken) {
        channel->offers_seen_taken = taken;
        *moved_whole(lane, send) = length_of(lane, send);
        count_bytes_sent(lane->comm, send->message->peer, shm_transfer(send)->offered_rest);
        lane->comm->status.unsliced_sends++;
    }
    channel->has_open_offer = false;
    lane->run->open_offers--;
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

static void read_piece(hccl_lane *lane, const hccl_transfer *receive, int64_t start, size_t bytes) {
    const shm_transfer_state *own = shm_transfer(receive);
    const shm_peer *owner = &shm_of(lane->comm)->peers[local_rank_of(lane, receive)];
    shm_descriptor *descriptor = descriptor_of(channel_of(lane, receive), own->ticket);
    char *to = receive->address + start;
    if (own->protocol == SHM_REGISTERED) {
        const char *block =
            mapped_data(owner, descriptor, own->protocol, lane->comm, receive->message->peer);
        UNLOCKED(lane->comm, copy_to(lane, places_of(lane, receive),
                                     (hccl_chunk){to, bytes, start}, block + start));
        return;
    }
    bool was_read;
    UNLOCKED(lane->comm,
             was_read = hccl_read_process(owner->pid, to, descriptor->offset + start, bytes));
    if (!was_read && !descriptor->withdrawn) {
        note_fault(lane->comm, HCCL_PEER_UNREADABLE);
    }
}

void shm_continue_block(hccl_lane *lane, hccl_transfer *receive) {
    if (lane->offset) { /* This slice was posted before the offer came. */
        receive->state = TRANSFER_DONE;
        return;
    }
    int64_t *moved = moved_whole(lane, receive), length = length_of(lane, receive);
    size_t bytes = smaller(LONGEST_STEP, length - *moved);
    read_piece(lane, receive, *moved, bytes);
    if ((*moved += bytes) == length) {
        atomic_fetch_add_explicit(&channel_of(lane, receive)->ours->offers_taken, 1,
                                  memory_order_relaxed);
        shm_release(lane, receive);
    }
}
