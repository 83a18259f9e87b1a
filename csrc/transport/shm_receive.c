/* The receiving half of the shared-memory link.

   All streams from a neighbour share its queue. A receive takes the first notice of its own stream
   and leaves the others. Only if they fill the queue are they moved to private memory. */
#include <stdlib.h>

#include "chunks.h"
#include "comm.h"
#include "engine.h"
#include "link_p2p.h"
#include "link_shm.h"
#include "shm_segments.h"

enum { LARGEST_PREPARED_REPLY = 2 << 10 };

/* ---- The queue ---- */

static shm_notice *notice_of(const shm_channel *channel, uint32_t ticket) {
    return &channel->theirs->notices[ticket % HCCL_QUEUE_DEPTH];
}

/* Moves `ticket` on to the next notice that has not been taken. Returns false if it is not there
   yet. */
static bool find_untaken(const shm_channel *channel, uint32_t *ticket, uint64_t *label) {
    while (channel->taken[*ticket % HCCL_QUEUE_DEPTH] == *ticket) {
        ++*ticket;
    }
    *label = atomic_load_explicit(&notice_of(channel, *ticket)->label, memory_order_acquire);
    return (uint8_t)*label == (uint8_t)*ticket;
}

static void take(shm_channel *channel, uint32_t ticket) {
    channel->taken[ticket % HCCL_QUEUE_DEPTH] = ticket;
    while (channel->taken[channel->first_untaken % HCCL_QUEUE_DEPTH] == channel->first_untaken) {
        channel->first_untaken++;
    }
}

static void write_receipt(shm_channel *channel, uint32_t ticket) {
    atomic_store_explicit(&channel->ours->receipts[ticket % HCCL_QUEUE_DEPTH], ticket,
                          memory_order_release);
}

/* What was read counts only if its owner was still in the call afterwards. */
static bool was_withdrawn(shm_notice *notice, shm_carrier carrier) {
    if (!is_loan(carrier)) {
        return false;
    }
    atomic_thread_fence(memory_order_acquire);
    return notice->withdrawn;
}

/* `comm` and `peer` count only for a region. */
static char *mapped_data(const shm_neighbour *owner, shm_notice *notice, shm_carrier carrier,
                         const hccl_comm *comm, int peer) {
    switch (carrier) {
    case CARRIER_INLINE:
        return notice->payload;
    case CARRIER_STAGED:
        return (char *)owner->segment + notice->offset;
    default:
        return comm->regions[notice->region].bases[peer] + notice->offset;
    }
}

/* ---- Making way in a full queue ---- */

/* Returns false if the message is lost, because its communicator has failed or is gone. */
static bool copy_out(hccl_shm *shm, int neighbour, shm_notice *notice, uint64_t label, char *to) {
    const shm_neighbour *owner = &shm->neighbours[neighbour];
    shm_carrier carrier = carrier_in(label);
    if (carrier == CARRIER_PROCESS) {
        return hccl_read_process(owner->pid, to, notice->offset, notice->bytes);
    }
    const hccl_comm *comm = NULL;
    int peer = 0;
    if (carrier == CARRIER_REGION) {
        for (comm = all_comms(); comm && !is_stream_of(stream_in(label), comm);) {
            comm = comm->next;
        }
        if (!comm) {
            return false;
        }
        while (comm->settings.peers[peer].neighbour != neighbour) {
            peer++;
        }
    }
    if (carrier != CARRIER_MPI) {
        memcpy(to, mapped_data(owner, notice, carrier, comm, peer), notice->bytes);
    }
    return true;
}

static void keep_unexpected(hccl_comm *waiting, int neighbour, shm_channel *channel, uint32_t end) {
    while (channel->first_untaken != end) {
        uint32_t ticket = channel->first_untaken;
        shm_notice *notice = notice_of(channel, ticket);
        uint64_t label = atomic_load_explicit(&notice->label, memory_order_acquire);
        size_t bytes = carrier_in(label) == CARRIER_MPI ? 0 : notice->bytes;
        shm_unexpected *kept = malloc(sizeof *kept + bytes);
        if (!kept) {
            note_fault(waiting, HCCL_OUT_OF_MEMORY);
            return;
        }
        *kept = (shm_unexpected){NULL, label, notice->stamp, notice->bytes};
        if (copy_out(shm_of(waiting), neighbour, notice, label, kept->data) &&
            !was_withdrawn(notice, carrier_in(label))) {
            *channel->unexpected_end = kept;
            channel->unexpected_end = &kept->next;
        } else {
            free(kept);
        }
        take(channel, ticket);
        write_receipt(channel, ticket);
    }
}

/* Copies borrowed chunks to their own slots. */
static void end_loans(hccl_lane *lane, const shm_channel *channel) {
    for (int i = 0; lane->phase == LANE_RECEIVING && i < lane->round->receive_count; i++) {
        hccl_transfer *transfer = &lane->transfers[i];
        if (transfer->state != TRANSFER_ON_LOAN || channel_of(lane, transfer) != channel) {
            continue;
        }
        for (int k = 0; k < transfer->message->place_count; k++) {
            const hccl_place *place = places_of(lane, transfer) + k;
            hccl_chunk chunk = locate(lane, place);
            lane->lent[place->slot] = slot_address(lane, place->slot);
            memcpy(lane->lent[place->slot], chunk.address, chunk.bytes);
        }
        shm_give_back(lane, transfer);
    }
}

/* `ticket` is the first that the neighbour has not written. */
static void make_way(hccl_lane *lane, const hccl_transfer *transfer, uint32_t ticket) {
    shm_channel *channel = channel_of(lane, transfer);
    if (has_receipt(channel->ours, ticket - HCCL_QUEUE_DEPTH)) {
        return;
    }
    for (hccl_comm *comm = engine_busy_comms(); comm; comm = comm->next_busy) {
        if (comm->running && !comm->in_user_op && lane->number < comm->run.lane_count) {
            end_loans(&comm->run.lanes[lane->number], channel);
        }
    }
    keep_unexpected(lane->comm, neighbour_of(lane, transfer), channel, ticket);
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
    claim_lines(&channel->ours->notices[(channel->sends_announced + 1) % HCCL_QUEUE_DEPTH], 1);
    if (bytes > INLINE_BYTES && bytes <= LARGEST_PREPARED_REPLY && lane->comm->settings.size == 2) {
        const shm_ring *ring = &shm->rings[lane->number];
        char *own = (char *)shm->neighbours[shm->own].segment;
        claim_lines(own + offset_of(shm, ring, ring->head), bytes);
    }
}

void shm_give_back(hccl_lane *lane, hccl_transfer *transfer) {
    shm_channel *channel = channel_of(lane, transfer);
    if (was_withdrawn(notice_of(channel, transfer->ticket), transfer->carrier)) {
        lane->phase = LANE_SPOILED;
    }
    write_receipt(channel, transfer->ticket);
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
    const shm_neighbour *owner = &shm_of(lane->comm)->neighbours[neighbour_of(lane, transfer)];
    shm_notice *notice = notice_of(channel, transfer->ticket);
    take(channel, transfer->ticket);
    if (transfer->carrier == CARRIER_MPI) {
        write_receipt(channel, transfer->ticket);
        p2p_post(lane, transfer);
        return;
    }
    if (transfer->carrier == CARRIER_PROCESS) {
        if (!read_from_process(lane, transfer, owner->pid, notice->offset) && !notice->withdrawn) {
            note_fault(lane->comm, HCCL_PEER_UNREADABLE);
        }
    } else {
        char *data =
            mapped_data(owner, notice, transfer->carrier, lane->comm, transfer->message->peer);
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
static bool is_expected(const hccl_transfer *transfer, uint32_t stamp, uint32_t bytes) {
    return stamp == transfer->stamp && bytes == transfer->bytes;
}

static bool receive_unexpected(hccl_lane *lane, hccl_transfer *transfer, shm_unexpected **link) {
    if (!is_expected(transfer, (*link)->stamp, (*link)->bytes)) {
        return false;
    }
    if (carrier_in((*link)->label) == CARRIER_MPI) {
        p2p_post(lane, transfer);
    } else {
        scatter_chunks(lane, transfer, (*link)->data);
        transfer->state = TRANSFER_DONE;
    }
    drop_unexpected(channel_of(lane, transfer), link);
    return true;
}

static bool receive(hccl_lane *lane, hccl_transfer *transfer, shm_channel *channel) {
    uint64_t stream = stream_of(lane->comm->journal.key, lane->run->side), label;
    for (shm_unexpected **link = &channel->unexpected; *link; link = &(*link)->next) {
        if (stream_in((*link)->label) == stream) {
            return receive_unexpected(lane, transfer, link);
        }
    }
    uint32_t ticket = channel->first_untaken;
    for (; find_untaken(channel, &ticket, &label); ticket++) {
        const shm_notice *notice = notice_of(channel, ticket);
        if (stream_in(label) != stream) {
            continue;
        }
        if (!is_expected(transfer, notice->stamp, notice->bytes)) {
            return false;
        }
        transfer->ticket = ticket;
        transfer->carrier = carrier_in(label);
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
            write_receipt(channel_of(lane, transfer), transfer->ticket);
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
            write_receipt(channel, ticket);
        }
    }
}

void shm_discard(hccl_comm *comm) {
    for (int peer = 0; peer < comm->settings.size; peer++) {
        int neighbour = comm->settings.peers[peer].neighbour;
        for (int lane = 0; neighbour >= 0 && lane < HCCL_MAX_LANES; lane++) {
            discard_from(channel_to(shm_of(comm), neighbour, lane), comm);
        }
    }
}
