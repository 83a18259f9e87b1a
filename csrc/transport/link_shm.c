#include "link_shm.h"

#include "chunks.h"
#include "journal.h"
#include "link_p2p.h"
#include "shm_segments.h"

/* A staged send is done at once, while a loan waits for its receipt: so small messages are
   staged even where they could be read in place. */
enum { SMALLEST_REGION_LOAN = 16 << 10, SMALLEST_PROCESS_LOAN = 16 << 10 };

/* The ring wraps early, after a few rounds' worth, so that it stays in the cache. */
enum { ROUNDS_PER_LAP = 4, SHORTEST_LAP = 64 << 10 };

enum { LARGEST_PREPARED_REPLY = 2 << 10 };

#define NOT_STAGED UINT64_MAX

static int neighbour_of(const hccl_lane *lane, const hccl_transfer *transfer) {
    return lane->comm->peers[transfer->message->peer].neighbour;
}

static shm_channel *channel_of(const hccl_lane *lane, const hccl_transfer *transfer) {
    return channel_to(lane->comm->shm, neighbour_of(lane, transfer), lane->number);
}

static uint32_t stamp_of(const hccl_lane *lane, const hccl_transfer *transfer, bool sending) {
    return journal_stamp(lane->comm, lane->comm->journal.started, transfer->message->peer, sending);
}

/* ---- Sending ---- */

static bool has_receipt(const shm_channel *channel, uint32_t ticket) {
    uint32_t receipt = atomic_load_explicit(&channel->theirs->receipts[ticket % HCCL_QUEUE_DEPTH],
                                            memory_order_acquire);
    return (int32_t)(receipt - ticket) >= 0;
}

/* Receipts are read only on need, because each look moves a cache line between cores. */
static void collect_receipts(shm_channel *channel) {
    while (channel->sends_confirmed != channel->sends_announced &&
           has_receipt(channel, channel->sends_confirmed + 1)) {
        channel->sends_confirmed++;
    }
}

static bool has_free_notice(shm_channel *channel) {
    if (channel->sends_announced - channel->sends_confirmed == HCCL_QUEUE_DEPTH) {
        collect_receipts(channel);
    }
    return channel->sends_announced - channel->sends_confirmed < HCCL_QUEUE_DEPTH;
}

static uint64_t oldest_staged(hccl_shm *shm, int lane, uint64_t oldest) {
    for (int neighbour = 0; neighbour < shm->count; neighbour++) {
        shm_channel *channel = channel_to(shm, neighbour, lane);
        collect_receipts(channel);
        for (uint32_t ticket = channel->sends_confirmed; ticket != channel->sends_announced;) {
            uint64_t position = channel->ring_positions[++ticket % HCCL_QUEUE_DEPTH];
            oldest = position < oldest ? position : oldest;
        }
    }
    return oldest;
}

/* Takes room for all that the round stages at once. It then waits only for earlier rounds'
   messages, as unbuffered sends would, and the verifier's proof against deadlock holds. */
static bool reserve_staging(hccl_lane *lane) {
    hccl_shm *shm = lane->comm->shm;
    shm_ring *ring = &shm->rings[lane->number];
    size_t needed = lane->staging_bytes;
    size_t lap = smaller(shm->ring_bytes, larger(SHORTEST_LAP, ROUNDS_PER_LAP * needed));
    uint64_t start = ring->head, into_ring = start & (shm->ring_bytes - 1);
    if (into_ring + needed > lap) {
        start += shm->ring_bytes - into_ring;
    }
    if (start + needed - ring->oldest > shm->ring_bytes) {
        uint64_t oldest = oldest_staged(shm, lane->number, start);
        if (start + needed - oldest > shm->ring_bytes) {
            return false;
        }
        ring->oldest = oldest;
    }
    ring->head = start + needed;
    lane->staging_position = start;
    lane->staging_bytes = 0;
    return true;
}

static bool find_region(const hccl_shm *shm, hccl_span data, int *found) {
    for (int i = 0; i < shm->region_count; i++) {
        uintptr_t offset = (uintptr_t)data.address - (uintptr_t)shm->regions[i].bases[shm->own];
        if (offset < shm->regions[i].own_bytes &&
            data.bytes <= shm->regions[i].own_bytes - offset) {
            *found = i;
            return true;
        }
    }
    return false;
}

static hccl_transfer *first_with_same_data(const hccl_lane *lane, const hccl_transfer *transfer) {
    return &lane->transfers[lane->round->receive_count + transfer->message->same_as];
}

static shm_carrier choose_carrier(hccl_lane *lane, hccl_transfer *transfer) {
    const hccl_shm *shm = lane->comm->shm;
    size_t bytes = transfer->data.bytes;
    if (transfer->message->p2p_only) {
        return CARRIER_MPI;
    }
    if (bytes <= INLINE_BYTES) {
        return CARRIER_INLINE;
    }
    if (transfer->contiguous && bytes >= SMALLEST_REGION_LOAN &&
        find_region(shm, transfer->data, &transfer->region)) {
        return CARRIER_REGION;
    }
    if (transfer->contiguous && bytes >= SMALLEST_PROCESS_LOAN && shm->single_copy &&
        lane->comm->run.plan->link == HCCL_SINGLE_COPY) {
        return CARRIER_PROCESS;
    }
    hccl_transfer *first = first_with_same_data(lane, transfer);
    if (first->staging == STAGING_NONE) {
        if (lane->staging_bytes + aligned(bytes) > shm->ring_bytes) {
            return CARRIER_MPI;
        }
        first->staging = STAGING_PLANNED;
        first->staging_offset = lane->staging_bytes;
        lane->staging_bytes += aligned(bytes);
    }
    return CARRIER_STAGED;
}

void shm_post_send(hccl_lane *lane, hccl_transfer *transfer) {
    transfer->state = TRANSFER_UNANNOUNCED;
    transfer->ticket = ++channel_of(lane, transfer)->sends_posted;
    transfer->carrier = choose_carrier(lane, transfer);
}

/* Returns the message's offset in the segment. Data for several neighbours is copied once. */
static size_t stage(hccl_lane *lane, hccl_transfer *transfer) {
    hccl_shm *shm = lane->comm->shm;
    hccl_transfer *first = first_with_same_data(lane, transfer);
    size_t offset = offset_of(shm, lane->number, lane->staging_position) + first->staging_offset;
    if (first->staging == STAGING_PLANNED) {
        char *room = (char *)shm->neighbours[shm->own].segment + offset;
        if (transfer->contiguous) {
            copy_for_another_core(&shm->stores, room, transfer->data.address, transfer->data.bytes);
        } else {
            gather_chunks(lane, transfer, room);
        }
        first->staging = STAGING_DONE;
    }
    return offset;
}

static void announce(hccl_lane *lane, hccl_transfer *transfer, shm_channel *channel) {
    hccl_shm *shm = lane->comm->shm;
    size_t entry = transfer->ticket % HCCL_QUEUE_DEPTH;
    shm_notice *notice = &channel->ours->notices[entry];
    channel->ring_positions[entry] = NOT_STAGED;
    transfer->state = TRANSFER_DONE;
    switch (transfer->carrier) {
    case CARRIER_INLINE:
        gather_chunks(lane, transfer, notice->payload);
        break;
    case CARRIER_STAGED:
        notice->offset = stage(lane, transfer);
        channel->ring_positions[entry] = lane->staging_position;
        break;
    case CARRIER_REGION:
        notice->region = transfer->region;
        notice->offset = transfer->data.address - shm->regions[transfer->region].bases[shm->own];
        transfer->state = TRANSFER_ON_LOAN;
        break;
    case CARRIER_PROCESS:
        notice->offset = (uintptr_t)transfer->data.address;
        transfer->state = TRANSFER_ON_LOAN;
        break;
    default:
        p2p_send(lane, transfer);
    }
    notice->stamp = stamp_of(lane, transfer, true);
    notice->bytes = transfer->data.bytes;
    notice->carrier = transfer->carrier;
    atomic_store_explicit(&notice->ticket, transfer->ticket, memory_order_release);
    channel->sends_announced++;
}

bool shm_advance_send(hccl_lane *lane, hccl_transfer *transfer) {
    shm_channel *channel = channel_of(lane, transfer);
    if (transfer->state == TRANSFER_ON_LOAN) {
        if (!has_receipt(channel, transfer->ticket)) {
            return false;
        }
        transfer->state = TRANSFER_DONE;
        return true;
    }
    if (transfer->ticket != channel->sends_announced + 1 || !has_free_notice(channel)) {
        return false;
    }
    if (transfer->carrier == CARRIER_STAGED && lane->staging_bytes && !reserve_staging(lane)) {
        return false;
    }
    announce(lane, transfer, channel);
    return true;
}

bool shm_fold_for_lending(hccl_lane *lane, hccl_span result, int source_count) {
    hccl_run *run = &lane->comm->run;
    hccl_shm *shm = lane->comm->shm;
    int region;
    bool is_last_round = lane->round + 1 == run->rounds + run->plan->round_count;
    if (result.bytes < SMALLEST_REGION_LOAN || run->plan->link == HCCL_P2P || !shm ||
        run->plan->streaming || is_last_round || !find_region(shm, result, &region)) {
        return false;
    }
    hccl_signature signature = run->arguments->signature;
    bool streams = choose_streaming(&shm->lent_sum_stores);
    hccl_kernel kernel =
        streams ? hccl_find_streaming_kernel(signature.dtype, signature.op) : run->kernel;
    int64_t began = now_ns();
    kernel(result.address, run->sources, source_count, result.bytes >> run->element_shift);
    hccl_stream_fence();
    learn_from_stores(&shm->lent_sum_stores, streams, began, result.bytes);
    return true;
}

bool shm_awaits_receipt(hccl_comm *comm, int peer) {
    for (int lane = 0; comm->peers[peer].neighbour >= 0 && lane < HCCL_MAX_LANES; lane++) {
        shm_channel *channel = channel_to(comm->shm, comm->peers[peer].neighbour, lane);
        collect_receipts(channel);
        if (channel->sends_confirmed != channel->sends_announced) {
            return true;
        }
    }
    return false;
}

/* ---- Receiving ---- */

void shm_post_receive(hccl_lane *lane, hccl_transfer *transfer) {
    transfer->state = TRANSFER_UNANNOUNCED;
    transfer->ticket = ++channel_of(lane, transfer)->receives_posted;
}

static void write_receipt(hccl_lane *lane, const hccl_transfer *transfer) {
    shm_mailbox *ours = channel_of(lane, transfer)->ours;
    atomic_store_explicit(&ours->receipts[transfer->ticket % HCCL_QUEUE_DEPTH], transfer->ticket,
                          memory_order_release);
}

/* What was received is often answered in kind, so the lines for that are fetched meanwhile. */
static void prepare_reply(hccl_lane *lane, const hccl_transfer *transfer) {
    hccl_shm *shm = lane->comm->shm;
    shm_channel *channel = channel_of(lane, transfer);
    size_t bytes = transfer->data.bytes;
    claim_lines(&channel->ours->notices[(channel->sends_announced + 1) % HCCL_QUEUE_DEPTH], 1);
    if (bytes > INLINE_BYTES && bytes <= LARGEST_PREPARED_REPLY && shm->count == 2) {
        size_t offset = offset_of(shm, lane->number, shm->rings[lane->number].head);
        claim_lines((char *)shm->neighbours[shm->own].segment + offset, bytes);
    }
}

void shm_give_back(hccl_lane *lane, hccl_transfer *transfer) {
    if (transfer->carrier == CARRIER_REGION || transfer->carrier == CARRIER_PROCESS) {
        /* What was read counts only if its owner was still in the call afterwards. */
        shm_segment *owner = lane->comm->shm->neighbours[neighbour_of(lane, transfer)].segment;
        atomic_thread_fence(memory_order_acquire);
        if (atomic_load(&owner->withdrawn)) {
            lane->phase = LANE_SPOILED;
            return;
        }
    }
    write_receipt(lane, transfer);
    transfer->state = TRANSFER_DONE;
    prepare_reply(lane, transfer);
}

static char *mapped_data(const hccl_shm *shm, int neighbour, shm_notice *notice) {
    switch (notice->carrier) {
    case CARRIER_INLINE:
        return notice->payload;
    case CARRIER_STAGED:
        return (char *)shm->neighbours[neighbour].segment + notice->offset;
    default:
        return shm->regions[notice->region].bases[neighbour] + notice->offset;
    }
}

static void read_from_process(hccl_lane *lane, hccl_transfer *transfer, uintptr_t source) {
    shm_neighbour *owner = &lane->comm->shm->neighbours[neighbour_of(lane, transfer)];
    char *home = contiguous_home(lane, transfer);
    if (hccl_read_process(owner->pid, home, source, transfer->data.bytes)) {
        settle_chunks(lane, transfer);
    } else if (!atomic_load(&owner->segment->withdrawn)) {
        note_fault(lane->comm, HCCL_PEER_UNREADABLE);
    }
}

bool shm_advance_receive(hccl_lane *lane, hccl_transfer *transfer) {
    shm_channel *channel = channel_of(lane, transfer);
    shm_notice *notice = &channel->theirs->notices[transfer->ticket % HCCL_QUEUE_DEPTH];
    if (transfer->ticket != channel->receives_seen + 1 ||
        atomic_load_explicit(&notice->ticket, memory_order_acquire) != transfer->ticket) {
        return false;
    }
    /* A message of another call is left alone: the wait stalls, and the watch finds out why. */
    if (notice->stamp != stamp_of(lane, transfer, false) || notice->bytes != transfer->data.bytes) {
        return false;
    }
    channel->receives_seen++;
    transfer->carrier = notice->carrier;
    if (transfer->carrier == CARRIER_MPI) {
        write_receipt(lane, transfer);
        p2p_receive(lane, transfer);
        return true;
    }
    transfer->state = TRANSFER_ON_LOAN;
    if (transfer->carrier == CARRIER_PROCESS) {
        read_from_process(lane, transfer, notice->offset);
    } else {
        char *data = mapped_data(lane->comm->shm, neighbour_of(lane, transfer), notice);
        if (transfer->message->may_borrow) {
            borrow_chunks(lane, transfer, data);
            return true;
        }
        scatter_chunks(lane, transfer, data);
    }
    shm_give_back(lane, transfer);
    return true;
}
