/* The receiving half of the shared-memory transport. A receive takes the first message of its own
   stream, and leaves the others. */
#include <stdlib.h>

#include "state/chunks.h"
#include "transport/shm/messages.h"

/* What was received is often answered in kind, so the lines for that are fetched meanwhile. */
static void prepare_reply(hccl_lane *lane, const hccl_transfer *transfer, shm_channel *channel) {
    hccl_shm *shm = shm_of(lane->comm);
    size_t bytes = transfer->bytes;
    claim_lines(next_descriptor(channel), 1);
    if (bytes > INLINE_BYTES && lane->comm->settings.size == 2) {
        shm_claim_next_room(shm, &shm->rings[lane->number], bytes);
    }
}

void shm_release(hccl_lane *lane, hccl_transfer *transfer) {
    const shm_transfer_state *own = shm_transfer(transfer);
    shm_channel *channel = channel_of(lane, transfer);
    if (was_withdrawn(descriptor_of(channel, own->ticket), own->protocol)) {
        lane->phase = LANE_CORRUPTED;
    }
    write_ack(channel, own->ticket);
    transfer->state = TRANSFER_DONE;
    prepare_reply(lane, transfer, channel);
}

static bool read_from_process(hccl_lane *lane, hccl_transfer *transfer, int pid, uintptr_t source) {
    if (has_contiguous_home(transfer)) {
        bool read =
            hccl_read_process(pid, contiguous_home(lane, transfer), source, transfer->bytes);
        if (read) {
            settle_chunks(lane, transfer);
        }
        return read;
    }
    const hccl_place *place = places_of(lane, transfer);
    hccl_chunk whole = locate(lane, place);
    char piece[32 << 10];
    for (size_t done = 0, bytes; done < whole.bytes; done += bytes) {
        bytes = smaller(sizeof piece, whole.bytes - done);
        if (!hccl_read_process(pid, piece, source + done, bytes)) {
            return false;
        }
        copy_to(lane, place, (hccl_chunk){NULL, bytes, whole.position + done}, piece);
    }
    return true;
}

static void receive_announced(hccl_lane *lane, hccl_transfer *transfer, shm_channel *channel) {
    const shm_transfer_state *own = shm_transfer(transfer);
    const shm_peer *owner = &shm_of(lane->comm)->peers[local_rank_of(lane, transfer)];
    shm_descriptor *descriptor = descriptor_of(channel, own->ticket);
    take(channel, own->ticket);
    if (own->protocol == SHM_BY_MPI) {
        write_ack(channel, own->ticket);
        pass_to_p2p(lane, transfer);
        return;
    }
    int64_t began = is_raced(lane, transfer) && descriptor->is_timed ? now_ns() : 0;
    if (own->protocol == SHM_SINGLE_COPY) {
        bool was_read;
        UNLOCKED(lane->comm,
                 was_read = read_from_process(lane, transfer, owner->pid, descriptor->offset));
        if (!was_read && !descriptor->withdrawn) {
            note_fault(lane->comm, HCCL_PEER_UNREADABLE);
        }
    } else {
        char *data =
            mapped_data(owner, descriptor, own->protocol, lane->comm, transfer->message->peer);
        /* A user's op may take any time, and would hold up the peer's queue meanwhile. */
        if (transfer->message->may_borrow && !lane->run->arguments->user_op) {
            borrow_chunks(lane, transfer, data);
            transfer->state = TRANSFER_BORROWED;
            return;
        }
        UNLOCKED_COPY(lane->comm, transfer->bytes, scatter_chunks(lane, transfer, data));
    }
    if (began) {
        shm_time_copy(channel, transfer, began);
    }
    if (!is_zero_copy(own->protocol) || !shm_take_block(lane, transfer, descriptor)) {
        shm_release(lane, transfer);
    }
}

static bool receive_unexpected(hccl_lane *lane, hccl_transfer *transfer, shm_unexpected **link) {
    if (!accept_envelope(lane, transfer, (*link)->envelope)) {
        return false;
    }
    shm_unexpected *found = shm_unlink_unexpected(channel_of(lane, transfer), link);
    if (protocol_in(found->label) == SHM_BY_MPI) {
        pass_to_p2p(lane, transfer);
    } else {
        UNLOCKED_COPY(lane->comm, transfer->bytes, scatter_chunks(lane, transfer, found->data));
        transfer->state = TRANSFER_DONE;
    }
    free(found);
    return true;
}

bool shm_start_receive(hccl_lane *lane, hccl_transfer *transfer) {
    if (moves_whole(lane, transfer)) {
        shm_continue_block(lane, transfer);
        return true;
    }
    shm_channel *channel = channel_of(lane, transfer);
    uint64_t stream = stream_of_lane(lane), label;
    for (shm_unexpected **link = &channel->unexpected; *link; link = &(*link)->next) {
        if (stream_in((*link)->label) == stream) {
            return receive_unexpected(lane, transfer, link);
        }
    }
    uint32_t ticket = channel->first_untaken;
    for (; find_untaken(channel, &ticket, &label); ticket++) {
        if (stream_in(label) != stream) {
            continue;
        }
        if (!accept_envelope(lane, transfer, envelope_in(descriptor_of(channel, ticket), label))) {
            return false;
        }
        shm_transfer(transfer)->ticket = ticket;
        shm_transfer(transfer)->protocol = protocol_in(label);
        receive_announced(lane, transfer, channel);
        return true;
    }
    return shm_make_way(lane, transfer, ticket);
}
