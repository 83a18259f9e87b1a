/* The receiving half of the shared-memory link.

   All streams from a local peer share its queue. A receive takes the first descriptor of its own
   stream and leaves the others. Only if they fill the queue are they moved to private memory. */
#include <stdlib.h>

#include "chunks.h"
#include "comm.h"
#include "engine.h"
#include "p2p.h"
#include "shm.h"
#include "shm_segments.h"

enum { LARGEST_PREPARED_REPLY = 2 << 10 };

/* ---- The queue ---- */

static shm_descriptor *descriptor_of(const shm_channel *channel, uint32_t ticket) {
    return &channel->theirs->descriptors[ticket % HCCL_QUEUE_DEPTH];
}

/* Moves `ticket` on to the next descriptor that has not been taken. Returns false if it is not
   there yet. */
static bool find_untaken(const shm_channel *channel, uint32_t *ticket, uint64_t *label) {
    while (channel->taken[*ticket % HCCL_QUEUE_DEPTH] == *ticket) {
        ++*ticket;
    }
    *label = atomic_load_explicit(&descriptor_of(channel, *ticket)->label, memory_order_acquire);
    return (uint8_t)*label == (uint8_t)*ticket;
}

static void take(shm_channel *channel, uint32_t ticket) {
    channel->taken[ticket % HCCL_QUEUE_DEPTH] = ticket;
    while (channel->taken[channel->first_untaken % HCCL_QUEUE_DEPTH] == channel->first_untaken) {
        channel->first_untaken++;
    }
}

static void write_ack(shm_channel *channel, uint32_t ticket) {
    atomic_store_explicit(&channel->ours->acks[ticket % HCCL_QUEUE_DEPTH], ticket,
                          memory_order_release);
}

/* What was read counts only if its owner was still in the call afterwards. */
static bool was_withdrawn(shm_descriptor *descriptor, shm_protocol protocol) {
    if (!is_zero_copy(protocol)) {
        return false;
    }
    atomic_thread_fence(memory_order_acquire);
    return descriptor->withdrawn;
}

/* `comm` and `peer` count only for a region. */
static char *mapped_data(const shm_peer *owner, shm_descriptor *descriptor, shm_protocol protocol,
                         const hccl_comm *comm, int peer) {
    switch (protocol) {
    case SHM_INLINE:
        return descriptor->payload;
    case SHM_STAGED:
        return (char *)owner->segment + descriptor->offset;
    default:
        return comm->regions[descriptor->region].bases[peer] + descriptor->offset;
    }
}

/* ---- Making way in a full queue ---- */

/* Returns false if the message is lost, because its communicator has failed or is gone. */
static bool copy_out(hccl_shm *shm, int local_rank, shm_descriptor *descriptor, uint64_t label,
                     char *to) {
    const shm_peer *owner = &shm->peers[local_rank];
    shm_protocol protocol = protocol_in(label);
    if (protocol == SHM_SINGLE_COPY) {
        return hccl_read_process(owner->pid, to, descriptor->offset, descriptor->bytes);
    }
    const hccl_comm *comm = NULL;
    int peer = 0;
    if (protocol == SHM_REGISTERED) {
        for (comm = all_comms(); comm && !is_stream_of(stream_in(label), comm);) {
            comm = comm->next;
        }
        if (!comm) {
            return false;
        }
        while (comm->settings.peers[peer].local_rank != local_rank) {
            peer++;
        }
    }
    if (protocol != SHM_BY_MPI) {
        memcpy(to, mapped_data(owner, descriptor, protocol, comm, peer), descriptor->bytes);
    }
    return true;
}

static void keep_unexpected(hccl_comm *waiting, int local_rank, shm_channel *channel,
                            uint32_t end) {
    while (channel->first_untaken != end) {
        uint32_t ticket = channel->first_untaken;
        shm_descriptor *descriptor = descriptor_of(channel, ticket);
        uint64_t label = atomic_load_explicit(&descriptor->label, memory_order_acquire);
        size_t bytes = protocol_in(label) == SHM_BY_MPI ? 0 : descriptor->bytes;
        shm_unexpected *kept = malloc(sizeof *kept + bytes);
        if (!kept) {
            note_fault(waiting, HCCL_OUT_OF_MEMORY);
            return;
        }
        *kept = (shm_unexpected){NULL, label, descriptor->call_hash, descriptor->bytes};
        if (copy_out(shm_of(waiting), local_rank, descriptor, label, kept->data) &&
            !was_withdrawn(descriptor, protocol_in(label))) {
            *channel->unexpected_end = kept;
            channel->unexpected_end = &kept->next;
        } else {
            free(kept);
        }
        take(channel, ticket);
        write_ack(channel, ticket);
    }
}

/* Copies borrowed chunks to their own slots. */
static void copy_borrowed_chunks(hccl_lane *lane, const shm_channel *channel) {
    for (int i = 0; lane->phase == LANE_RECEIVING && i < lane->round->receive_count; i++) {
        hccl_transfer *transfer = &lane->transfers[i];
        if (transfer->state != TRANSFER_ON_LOAN || channel_of(lane, transfer) != channel) {
            continue;
        }
        for (int k = 0; k < transfer->message->place_count; k++) {
            const hccl_place *place = places_of(lane, transfer) + k;
            hccl_chunk chunk = locate(lane, place);
            lane->borrowed[place->slot] = slot_address(lane, place->slot);
            memcpy(lane->borrowed[place->slot], chunk.address, chunk.bytes);
        }
        shm_give_back(lane, transfer);
    }
}

/* `ticket` is the first that the local peer has not written. */
static void make_way(hccl_lane *lane, const hccl_transfer *transfer, uint32_t ticket) {
    shm_channel *channel = channel_of(lane, transfer);
    if (has_ack(channel->ours, ticket - HCCL_QUEUE_DEPTH)) {
        return;
    }
    for (hccl_comm *comm = engine_busy_comms(); comm; comm = comm->next_busy) {
        if (comm->running && !comm->in_user_op && lane->number < comm->run.lane_count) {
            copy_borrowed_chunks(&comm->run.lanes[lane->number], channel);
        }
    }
    keep_unexpected(lane->comm, local_rank_of(lane, transfer), channel, ticket);
}

static void drop_unexpected(shm_channel *channel, shm_unexpected **link) {
    shm_unexpected *dropped = *link;
    if (!(*link = dropped->next)) {
        channel->unexpected_end = link;
    }
    free(dropped);
}

/* ---- Messages ---- */

/* What was received is often answered in kind, so the lines for that are fetched meanwhile. */
static void prepare_reply(hccl_lane *lane, const hccl_transfer *transfer, shm_channel *channel) {
    hccl_shm *shm = shm_of(lane->comm);
    size_t bytes = transfer->bytes;
    claim_lines(&channel->ours->descriptors[(channel->sends_announced + 1) % HCCL_QUEUE_DEPTH], 1);
    if (bytes > INLINE_BYTES && bytes <= LARGEST_PREPARED_REPLY && lane->comm->settings.size == 2) {
        const shm_ring *ring = &shm->rings[lane->number];
        char *own = (char *)shm->peers[shm->own].segment;
        claim_lines(own + offset_of(shm, ring, ring->head), bytes);
    }
}

void shm_give_back(hccl_lane *lane, hccl_transfer *transfer) {
    shm_channel *channel = channel_of(lane, transfer);
    if (was_withdrawn(descriptor_of(channel, transfer->ticket), transfer->protocol)) {
        lane->phase = LANE_CORRUPTED;
    }
    write_ack(channel, transfer->ticket);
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
    const shm_peer *owner = &shm_of(lane->comm)->peers[local_rank_of(lane, transfer)];
    shm_descriptor *descriptor = descriptor_of(channel, transfer->ticket);
    take(channel, transfer->ticket);
    if (transfer->protocol == SHM_BY_MPI) {
        write_ack(channel, transfer->ticket);
        p2p_post(lane, transfer);
        return;
    }
    if (transfer->protocol == SHM_SINGLE_COPY) {
        if (!read_from_process(lane, transfer, owner->pid, descriptor->offset) &&
            !descriptor->withdrawn) {
            note_fault(lane->comm, HCCL_PEER_UNREADABLE);
        }
    } else {
        char *data =
            mapped_data(owner, descriptor, transfer->protocol, lane->comm, transfer->message->peer);
        if (transfer->message->may_borrow) {
            borrow_chunks(lane, transfer, data);
            transfer->state = TRANSFER_ON_LOAN;
            return;
        }
        scatter_chunks(lane, transfer, data);
    }
    shm_give_back(lane, transfer);
}

/* A message of another call is left alone: the wait stalls, and the watch finds out why. */
static bool is_expected(const hccl_transfer *transfer, uint32_t call_hash, uint32_t bytes) {
    return call_hash == transfer->call_hash && bytes == transfer->bytes;
}

static bool receive_unexpected(hccl_lane *lane, hccl_transfer *transfer, shm_unexpected **link) {
    if (!is_expected(transfer, (*link)->call_hash, (*link)->bytes)) {
        return false;
    }
    if (protocol_in((*link)->label) == SHM_BY_MPI) {
        p2p_post(lane, transfer);
    } else {
        scatter_chunks(lane, transfer, (*link)->data);
        transfer->state = TRANSFER_DONE;
    }
    drop_unexpected(channel_of(lane, transfer), link);
    return true;
}

static bool receive(hccl_lane *lane, hccl_transfer *transfer, shm_channel *channel) {
    uint64_t stream = stream_of(lane->comm->journal.key, lane->run->traffic), label;
    for (shm_unexpected **link = &channel->unexpected; *link; link = &(*link)->next) {
        if (stream_in((*link)->label) == stream) {
            return receive_unexpected(lane, transfer, link);
        }
    }
    uint32_t ticket = channel->first_untaken;
    for (; find_untaken(channel, &ticket, &label); ticket++) {
        const shm_descriptor *descriptor = descriptor_of(channel, ticket);
        if (stream_in(label) != stream) {
            continue;
        }
        if (!is_expected(transfer, descriptor->call_hash, descriptor->bytes)) {
            return false;
        }
        transfer->ticket = ticket;
        transfer->protocol = protocol_in(label);
        receive_announced(lane, transfer, channel);
        return true;
    }
    make_way(lane, transfer, ticket);
    return false;
}

bool shm_advance_receive(hccl_lane *lane, hccl_transfer *transfer) {
    shm_channel *channel = channel_of(lane, transfer);
    uint64_t pass = current_pass(lane->comm);
    if (channel->held_in_pass[false] != pass && receive(lane, transfer, channel)) {
        return true;
    }
    channel->held_in_pass[false] = pass;
    return false;
}

/* ---- Failure ---- */

void shm_abandon(hccl_lane *lane) {
    for (int i = 0; i < lane->round->receive_count; i++) {
        const hccl_transfer *transfer = &lane->transfers[i];
        if (transfer->state == TRANSFER_ON_LOAN) {
            write_ack(channel_of(lane, transfer), transfer->ticket);
        }
    }
    shm_withdraw(lane);
}

static void discard_from(shm_channel *channel, const hccl_comm *comm) {
    for (shm_unexpected **link = &channel->unexpected; *link;) {
        if (is_stream_of(stream_in((*link)->label), comm)) {
            drop_unexpected(channel, link);
        } else {
            link = &(*link)->next;
        }
    }
    uint64_t label;
    for (uint32_t ticket = channel->first_untaken; find_untaken(channel, &ticket, &label);
         ticket++) {
        if (is_stream_of(stream_in(label), comm)) {
            take(channel, ticket);
            write_ack(channel, ticket);
        }
    }
}

void shm_discard(hccl_comm *comm) {
    for (int peer = 0; peer < comm->settings.size; peer++) {
        int local_rank = comm->settings.peers[peer].local_rank;
        for (int lane = 0; local_rank >= 0 && lane < HCCL_MAX_LANES; lane++) {
            discard_from(channel_to(shm_of(comm), local_rank, lane), comm);
        }
    }
}
