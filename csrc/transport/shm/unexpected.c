/* All streams from a local peer share its queue. If descriptors that no one receives yet fill it,
   their messages move to private memory, so that no communicator waits for another. */
#include <limits.h>
#include <stdlib.h>

#include "state/chunks.h"
#include "state/registry.h"
#include "transport/shm/messages.h"

/* Past this many, a full queue holds its sender back again, as long as no receive needs the way. */
enum { MOST_UNEXPECTED = (HCCL_JOURNAL_LENGTH - SURE_LEAD) / 2 };

static const uint64_t NO_STREAM = UINT64_MAX;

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
        for (comm = registry.comms; comm && !is_stream_of(stream_in(label), comm);) {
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

static void append(shm_channel *channel, shm_unexpected *message) {
    *channel->unexpected_end = message;
    channel->unexpected_end = &message->next;
    channel->unexpected_count++;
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
        *kept = (shm_unexpected){NULL, label, envelope_in(descriptor, label)};
        if (copy_out(shm_of(waiting), local_rank, descriptor, label, kept->data) &&
            !was_withdrawn(descriptor, protocol_in(label))) {
            append(channel, kept);
        } else {
            free(kept);
        }
        take(channel, ticket);
        write_ack(channel, ticket);
    }
}

/* Overflows follow all that is in the queue. Returns whether it has got to one of `stream`. */
static bool keep_overflows(hccl_comm *comm, int peer, shm_channel *channel, uint64_t stream,
                           int most) {
    uint32_t left = smaller(most, overflows_under_way(channel->theirs, channel->ours));
    if (!left) {
        return false;
    }
    uint32_t end = channel->first_untaken;
    bool found = false;
    for (uint64_t label; find_untaken(channel, &end, &label); end++) {
        found |= stream_in(label) == stream;
    }
    keep_unexpected(comm, comm->settings.peers[peer].local_rank, channel, end);
    for (shm_unexpected *next; !found && channel->first_untaken == end && left-- &&
                               (next = shm_take_overflow(comm, peer, channel));) {
        append(channel, next);
        found = stream_in(next->label) == stream;
    }
    return found;
}

/* Copies borrowed chunks to their own slots. */
static void copy_borrowed_chunks(hccl_lane *lane, const shm_channel *channel) {
    for (int i = 0; lane->phase == LANE_RECEIVING && i < lane->round->receive_count; i++) {
        hccl_transfer *transfer = &lane->transfers[i];
        if (transfer->state != TRANSFER_BORROWED || channel_of(lane, transfer) != channel) {
            continue;
        }
        for (int k = 0; k < transfer->message->place_count; k++) {
            const hccl_place *place = places_of(lane, transfer) + k;
            hccl_chunk chunk = locate(lane, place);
            lane->borrowed[place->slot] = slot_address(lane, place->slot);
            memcpy(lane->borrowed[place->slot], chunk.address, chunk.bytes);
        }
        shm_release(lane, transfer);
    }
}

static bool is_full(const shm_channel *channel, uint32_t end) {
    return !has_ack(channel->ours, end - HCCL_QUEUE_DEPTH);
}

static bool is_blocked(const shm_channel *channel, uint64_t stream) {
    uint64_t blocked =
        atomic_load_explicit(&channel->theirs->blocked_streams, memory_order_relaxed);
    return (blocked & stream_bits(stream)) == stream_bits(stream);
}

/* They are rare, and asking costs two more cache lines for each peer in every wait. */
static bool notices_overflows(shm_channel *channel) {
    if (channel->looks_until_asking-- > 0) {
        return false;
    }
    bool has_some = overflows_under_way(channel->theirs, channel->ours);
    channel->looks_until_asking = has_some ? 0 : 15;
    return has_some;
}

bool shm_must_make_way(shm_channel *channel, uint32_t end) {
    return is_full(channel, end) || notices_overflows(channel);
}

bool shm_make_way(hccl_lane *lane, const hccl_transfer *transfer, uint32_t end) {
    shm_channel *channel = channel_of(lane, transfer);
    if (!shm_must_make_way(channel, end) ||
        (channel->unexpected_count >= MOST_UNEXPECTED &&
         !is_blocked(channel, stream_of_lane(lane)))) {
        return false;
    }
    for (hccl_comm *comm = registry.busy_comms; comm; comm = comm->next_busy) {
        if (comm->running && !comm->is_claimed && lane->number < comm->run.lane_count) {
            copy_borrowed_chunks(&comm->run.lanes[lane->number], channel);
        }
    }
    keep_unexpected(lane->comm, local_rank_of(lane, transfer), channel, end);
    return keep_overflows(lane->comm, transfer->message->peer, channel, stream_of_lane(lane),
                          HCCL_QUEUE_DEPTH);
}

/* A communicator always gets as far ahead as it would with a queue of its own. It gets further only
   while this rank is in a call too, which may be waiting for that peer. */
void shm_unblock(hccl_comm *comm, int peer, bool lacks_context) {
    (void)lacks_context;
    int local_rank = comm->settings.peers[peer].local_rank;
    for (int lane = 0; local_rank >= 0 && lane < HCCL_MAX_LANES; lane++) {
        shm_channel *channel = channel_to(shm_of(comm), local_rank, lane);
        int unreceived = 0;
        for (const shm_unexpected *each = channel->unexpected; each; each = each->next) {
            unreceived += is_stream_of(stream_in(each->label), comm);
        }
        uint32_t end = channel->first_untaken;
        for (uint64_t label; find_untaken(channel, &end, &label); end++) {
            unreceived += is_stream_of(stream_in(label), comm);
        }
        if (unreceived >= HCCL_QUEUE_DEPTH && !registry.busy_comms) {
            continue;
        }
        if (is_full(channel, end)) {
            keep_unexpected(comm, local_rank, channel, end);
        }
        if (!comm->running) {
            keep_overflows(comm, peer, channel, NO_STREAM, HCCL_QUEUE_DEPTH);
        }
    }
}

shm_unexpected *shm_unlink_unexpected(shm_channel *channel, shm_unexpected **link) {
    shm_unexpected *found = *link;
    if (!(*link = found->next)) {
        channel->unexpected_end = link;
    }
    channel->unexpected_count--;
    return found;
}

static void discard_from(shm_channel *channel, const hccl_comm *comm) {
    for (shm_unexpected **link = &channel->unexpected; *link;) {
        if (is_stream_of(stream_in((*link)->label), comm)) {
            free(shm_unlink_unexpected(channel, link));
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

/* Other communicators' overflows come along, and stay until `most_kept` are waiting. */
static void discard(hccl_comm *comm, int most_kept) {
    for (int peer = 0; peer < comm->settings.size; peer++) {
        int local_rank = comm->settings.peers[peer].local_rank;
        for (int lane = 0; local_rank >= 0 && lane < HCCL_MAX_LANES; lane++) {
            shm_channel *channel = channel_to(shm_of(comm), local_rank, lane);
            discard_from(channel, comm);
            int room = larger(0, most_kept - channel->unexpected_count);
            keep_overflows(comm, peer, channel, NO_STREAM, room);
            discard_from(channel, comm);
        }
    }
}

/* It runs again and again, so it must not let healthy senders get further ahead. */
void shm_clean_up(hccl_comm *comm) { discard(comm, MOST_UNEXPECTED); }

void shm_discard(hccl_comm *comm) { discard(comm, INT_MAX); }
