/* The sending half of the shared-memory transport. */
#include "mpi/outbox.h"
#include "state/chunks.h"
#include "transport/shm/messages.h"

/* ---- Room in the rings ---- */

/* In a batch each peer's messages are on their own. */
static uint64_t owner_of(const hccl_lane *lane) {
    return room_owner(stream_of_lane(lane),
                      is_transfer(lane->run) ? local_rank_of(lane, lane->transfers) : lane->number);
}

static room_state reserve_in(hccl_lane *lane, shm_ring *ring) {
    shm_lane_state *room = shm_lane(lane);
    room_state state = shm_reserve(shm_of(lane->comm), ring, room->staging_bytes, owner_of(lane),
                                   &room->staging_position);
    if (state == ROOM_FREE) {
        ring->first_promised = ring->promised ? ring->first_promised : room->staging_position;
        ring->promised += room->unstaged_sends;
        room->ring = ring;
    }
    return state;
}

/* Takes room for all that the round stages at once, so the verifier's proof against deadlock
   holds. Returns false to wait. If others hold every ring, the lane gets none. */
static bool reserve_staging(hccl_lane *lane) {
    room_state state = ROOM_HELD_BY_OTHERS;
    for (int i = 0; i < RING_COUNT && state == ROOM_HELD_BY_OTHERS; i++) {
        state = reserve_in(lane, &shm_of(lane->comm)->rings[(lane->number + i) % RING_COUNT]);
    }
    if (state == ROOM_HELD_BY_OWNER) {
        return false;
    }
    shm_lane(lane)->staging_bytes = 0;
    return true;
}

/* ---- Messages ---- */

static shm_transfer_state *first_with_same_data(const hccl_lane *lane, const hccl_transfer *send) {
    return shm_transfer(&lane->transfers[lane->round->receive_count + send->message->same_as]);
}

/* It refuses some mappings, such as a device's. Asking it is slow, so a yes is remembered. */
static bool kernel_can_read(const hccl_lane *lane, const hccl_transfer *transfer) {
    hccl_shm *shm = shm_of(lane->comm);
    uintptr_t address = (uintptr_t)transfer->address, start = address - lane->offset;
    uintptr_t *known = &shm->readable[mix(0, start) % READABLE_BUFFERS];
    char byte;
    if (*known != start && hccl_read_process(shm->peers[shm->own].pid, &byte, address, 1)) {
        *known = start;
    }
    return *known == start;
}

/* For contiguous data. Returns SHM_STAGED if the reader should not take it where it lies. */
static shm_protocol choose_zero_copy(hccl_lane *lane, hccl_transfer *transfer) {
    size_t whole = shm_block_to_lend(lane, transfer), bytes = whole ?: transfer->bytes;
    if (bytes < SMALLEST_ZERO_COPY) {
        return SHM_STAGED;
    }
    if (find_region(lane->comm, transfer->address, bytes, &shm_transfer(transfer)->region)) {
        return SHM_REGISTERED;
    }
    bool is_forced = whole || lane->run->plan->link == HCCL_SINGLE_COPY;
    bool races = !is_forced && is_raced(lane, transfer);
    if ((is_forced || (races && shm_race_picks_kernel(lane, transfer))) &&
        kernel_can_read(lane, transfer)) {
        lane->comm->status.raced_by_kernel += races;
        return SHM_SINGLE_COPY;
    }
    lane->comm->status.raced_by_ring += races;
    return SHM_STAGED;
}

static shm_protocol choose_protocol(hccl_lane *lane, hccl_transfer *transfer) {
    shm_lane_state *room = shm_lane(lane);
    const hccl_shm *shm = shm_of(lane->comm);
    size_t bytes = transfer->bytes;
    if (transfer->message->p2p_only) {
        return SHM_BY_MPI;
    }
    if (bytes <= INLINE_BYTES) {
        return SHM_INLINE;
    }
    shm_protocol protocol = transfer->contiguous ? choose_zero_copy(lane, transfer) : SHM_STAGED;
    if (is_zero_copy(protocol)) {
        shm_plan_offer(lane, transfer);
        return protocol;
    }
    shm_transfer_state *first = first_with_same_data(lane, transfer);
    if (first->staging == STAGING_NONE) {
        if (room->staging_bytes + aligned(bytes) > shm->ring_bytes) {
            return SHM_BY_MPI;
        }
        first->staging = STAGING_PLANNED;
        first->staging_offset = room->staging_bytes;
        room->staging_bytes += aligned(bytes);
    }
    room->ring = NULL;
    room->unstaged_sends++;
    return SHM_STAGED;
}

void shm_post(hccl_lane *lane, hccl_transfer *transfer) {
    if (transfer->sending) {
        shm_transfer(transfer)->protocol = choose_protocol(lane, transfer);
    }
}

static void stage_chunks(const hccl_lane *lane, const hccl_transfer *transfer, char *room) {
    if (transfer->contiguous) {
        copy_for_another_core(room, transfer->address, transfer->bytes);
        return;
    }
    for (int i = 0; i < transfer->message->place_count; i++) {
        const hccl_place *place = places_of(lane, transfer) + i;
        hccl_chunk chunk = locate(lane, place);
        hccl_view view = chunk_view(lane, place, chunk);
        hccl_gather_for_another_core(&view, chunk.position, room, chunk.bytes);
        room += chunk.bytes;
    }
}

static size_t staged_offset(const hccl_lane *lane, const hccl_transfer *transfer) {
    return offset_of(shm_of(lane->comm), shm_lane(lane)->ring, shm_lane(lane)->staging_position) +
           first_with_same_data(lane, transfer)->staging_offset;
}

/* Data for several local peers is copied once. */
static void stage(hccl_lane *lane, hccl_transfer *transfer) {
    shm_transfer_state *first = first_with_same_data(lane, transfer);
    if (shm_lane(lane)->ring && first->staging == STAGING_PLANNED) {
        char *room = own_address(shm_of(lane->comm), staged_offset(lane, transfer));
        int64_t began = shm_transfer(transfer)->is_timed ? now_ns() : 0;
        UNLOCKED_COPY(lane->comm, transfer->bytes, stage_chunks(lane, transfer, room));
        if (began) {
            shm_time_copy(channel_of(lane, transfer), transfer, began);
        }
        first->staging = STAGING_DONE;
    }
}

static void send_descriptor(hccl_lane *lane, hccl_transfer *transfer, shm_channel *channel) {
    hccl_comm *comm = lane->comm;
    shm_lane_state *room = shm_lane(lane);
    shm_transfer_state *own = shm_transfer(transfer);
    shm_descriptor *descriptor = next_descriptor(channel);
    shm_holding held = {0};
    transfer->state = TRANSFER_DONE;
    if (own->protocol == SHM_STAGED) {
        room->unstaged_sends--;
        own->protocol = room->ring ? SHM_STAGED : SHM_BY_MPI;
    }
    descriptor->is_timed = own->is_timed;
    if (own->protocol == SHM_INLINE) {
        gather_chunks(lane, transfer, descriptor->payload);
    } else if (own->protocol == SHM_STAGED) {
        descriptor->offset = staged_offset(lane, transfer);
        room->ring->promised--;
        held = (shm_holding){room->ring, room->staging_position, owner_of(lane)};
    } else if (is_zero_copy(own->protocol)) {
        descriptor->region = own->region;
        descriptor->offers_rest = own->offered_rest;
        descriptor->offset = (uintptr_t)transfer->address;
        if (own->protocol == SHM_REGISTERED) {
            descriptor->offset -= (uintptr_t)region_base(comm, own->region, comm->settings.rank);
        }
        atomic_store_explicit(&descriptor->withdrawn, false, memory_order_relaxed);
        transfer->state = TRANSFER_IN_FLIGHT;
    }
    hccl_envelope envelope = envelope_of(lane, transfer);
    envelope.rest = own->offered_rest ?: (int64_t)envelope.rest;
    own->ticket = announce(channel, stream_of_lane(lane), own->protocol, envelope, held);
}

static void publish_blocked_streams(shm_channel *channel, uint64_t bits) {
    if (channel->blocked_streams != bits) {
        channel->blocked_streams = bits;
        atomic_store_explicit(&channel->ours->blocked_streams, bits, memory_order_relaxed);
    }
}

/* `blocked_streams` stays set for as long as overflows may be under way. */
static bool has_room_in_queue(shm_channel *channel) {
    return has_free_descriptors(channel, 1) &&
           !(channel->blocked_streams && overflows_under_way(channel->ours, channel->theirs));
}

/* For a send that has found no room. Returns whether it has gone another way. */
static bool wait_or_overflow(hccl_lane *lane, hccl_transfer *transfer, shm_channel *channel) {
    shm_lane_state *room = shm_lane(lane);
    shm_transfer_state *own = shm_transfer(transfer);
    bool may_overflow =
        !lane->number && transfer->bytes <= SMALL_MESSAGE_BYTES && own->protocol <= SHM_STAGED;
    if (may_overflow || !has_room_in_queue(channel)) {
        uint64_t bits = stream_bits(stream_of_lane(lane));
        publish_blocked_streams(channel, channel->blocked_streams | bits);
    }
    if (!may_overflow || !shm_overflow(lane, transfer, channel)) {
        return false;
    }
    if (own->protocol == SHM_STAGED && room->ring) {
        room->ring->promised--;
    }
    if (own->protocol == SHM_STAGED && !--room->unstaged_sends) {
        room->staging_bytes = 0;
    }
    own->protocol = SHM_OVERFLOW;
    transfer->state = TRANSFER_IN_FLIGHT;
    return true;
}

bool shm_start_send(hccl_lane *lane, hccl_transfer *transfer) {
    shm_channel *channel = channel_of(lane, transfer);
    if (shm_transfer(transfer)->protocol == SHM_STAGED) {
        if (!has_room_in_queue(channel) ||
            (shm_lane(lane)->staging_bytes && !reserve_staging(lane))) {
            return wait_or_overflow(lane, transfer, channel);
        }
        stage(lane, transfer); /* Meanwhile another thread may fill the queue. */
    }
    if (!has_room_in_queue(channel)) {
        return wait_or_overflow(lane, transfer, channel);
    }
    if (shm_transfer(transfer)->offered_rest && !shm_open_offer(lane, transfer)) {
        return false;
    }
    if (channel->blocked_streams) {
        publish_blocked_streams(channel, 0); /* Those that still wait will say so again. */
        channel->blocked_since = 0;
    }
    send_descriptor(lane, transfer, channel);
    if (shm_transfer(transfer)->protocol == SHM_BY_MPI) {
        pass_to_p2p(lane, transfer);
    }
    return true;
}

bool shm_test_send(hccl_lane *lane, hccl_transfer *transfer) {
    const shm_transfer_state *own = shm_transfer(transfer);
    bool done = own->protocol == SHM_OVERFLOW
                    ? outbox_has_delivered(transfer)
                    : has_ack(channel_of(lane, transfer)->theirs, own->ticket);
    transfer->state = done ? TRANSFER_DONE : TRANSFER_IN_FLIGHT;
    if (own->offered_rest) {
        shm_follow_offer(lane, transfer);
    }
    return done;
}

void shm_withdraw(hccl_lane *lane) {
    shm_lane_state *room = shm_lane(lane);
    if (room->unstaged_sends && room->ring) {
        room->ring->promised -= room->unstaged_sends;
    }
    for (int i = lane->round->receive_count; i < transfer_count(lane); i++) {
        const hccl_transfer *transfer = &lane->transfers[i];
        if (has_open_offer(transfer)) {
            channel_of(lane, transfer)->has_open_offer = false;
        }
        if (!is_zero_copy(shm_transfer(transfer)->protocol) ||
            transfer->state != TRANSFER_IN_FLIGHT) {
            continue;
        }
        shm_channel *channel = channel_of(lane, transfer);
        uint32_t ticket = shm_transfer(transfer)->ticket;
        if (!has_ack(channel->theirs, ticket)) {
            channel->ours->descriptors[ticket % HCCL_QUEUE_DEPTH].withdrawn = true;
        }
    }
}

bool shm_awaits_ack(hccl_comm *comm, int peer) {
    int local_rank = comm->settings.peers[peer].local_rank;
    for (int lane = 0; local_rank >= 0 && lane < HCCL_MAX_LANES; lane++) {
        shm_channel *channel = channel_to(shm_of(comm), local_rank, lane);
        collect_acks(channel);
        if (channel->sends_confirmed != channel->sends_announced ||
            overflows_under_way(channel->ours, channel->theirs)) {
            return true;
        }
    }
    return false;
}
