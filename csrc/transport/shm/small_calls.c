/* A small call without the slice loop, whose lanes and transfers would take longer than the
   messages do. Peers see no difference. */
#include <string.h>

#include "state/journal.h"
#include "state/registry.h"
#include "transport/shm/messages.h"

enum { MOST_MESSAGES = 32, MOST_SLOTS = 32, SCRATCH_BYTES = 16 << 10 };
_Static_assert(MOST_MESSAGES <= HCCL_QUEUE_DEPTH, "all of a round's messages may go to one peer");
/* The engine lock is held throughout, so a round may copy only for a few microseconds. */
enum { LONGEST_BLOCK = 32 << 10, MOST_BYTES_IN_A_ROUND = 128 << 10 };
enum { PACKED_OPERAND_BYTES = 8 << 10 }; /* For those with gaps, such as MAXLOC's pairs. */
enum { LARGEST_PREFETCH = 2 * CACHE_LINE }; /* More would hold up the writer. */

typedef struct {
    shm_channel *channel;
    const hccl_place *place;
    uint32_t bytes, call_hash;
    uint32_t ticket;       /* Of a receive whose message has come. */
    size_t staging_offset; /* Of a send that does not fit its descriptor. */
} short_transfer;

typedef struct {
    hccl_comm *comm;
    hccl_shm *shm;
    const hccl_plan *plan;
    const hccl_arguments *arguments;
    const hccl_place *places;
    const hccl_round *round;
    const hccl_message *messages;     /* The round's. */
    int receive_count, message_count; /* The sends follow the receives. */
    uint8_t sent_type;
    uint64_t stream, staging_position;
    size_t staging_bytes;
    short_transfer transfers[MOST_MESSAGES];
    char *borrowed[MOST_SLOTS];
    _Alignas(HCCL_ALIGNMENT) char scratch[SCRATCH_BYTES];
} short_call;

static const hccl_blocks *blocks_at(const short_call *it, const hccl_place *place) {
    return place->space == HCCL_INPUT ? &it->arguments->input : &it->arguments->output;
}

static size_t bytes_at(const short_call *it, const hccl_place *place) {
    return block_length(blocks_at(it, place), place->block);
}

static char *address_at(short_call *it, const hccl_place *place) {
    const hccl_blocks *blocks = blocks_at(it, place);
    switch (place->space) {
    case HCCL_SCRATCH:
        return it->scratch + place->slot * aligned(it->arguments->longest_block);
    case HCCL_BORROWED:
        return it->borrowed[place->slot];
    default:
        return (char *)((uintptr_t)blocks->base + block_offset(blocks, place->block));
    }
}

static bool has_gaps_at(const short_call *it, const hccl_place *place) {
    return place->space <= HCCL_OUTPUT && block_has_gaps(blocks_at(it, place), place->block);
}

static hccl_view view_at(short_call *it, const hccl_place *place) {
    return has_gaps_at(it, place) ? block_view(blocks_at(it, place), place->block)
                                  : (hccl_view){.base = address_at(it, place)};
}

static bool writes_scratch(const hccl_plan *plan) {
    bool writes = false;
    for (int i = 0; i < plan->message_count; i++) {
        writes |= places_in(plan)[messages_of(plan)[i].first_place].space == HCCL_SCRATCH;
    }
    for (int i = 0; i < plan->fold_count; i++) {
        writes |= places_in(plan)[folds_of(plan)[i].first_place].space == HCCL_SCRATCH;
    }
    return writes;
}

/* The scratch lies on the stack, so it holds nothing while a later round waits. */
static bool has_short_rounds(const hccl_plan *plan, int collective) {
    const hccl_round *first = rounds_of(plan);
    return plan->widest_round <= MOST_MESSAGES &&
           (!plan->round_count || plan->message_count == first->receive_count + first->send_count ||
            !(allows_spare_room(collective) || writes_scratch(plan)));
}

/* Only the slice loop can send without a copy. */
static bool may_skip_ring(const hccl_comm *comm, const hccl_plan *plan, int64_t longest) {
    return longest >= SMALLEST_ZERO_COPY &&
           (plan->link == HCCL_SINGLE_COPY || shm_comm(comm->owner)->region_count);
}

static bool has_short_blocks(const hccl_comm *comm, const hccl_plan *plan, int64_t longest) {
    return longest <= smaller(LONGEST_BLOCK, plan->slice_bytes) && plan->parts == 1 &&
           longest * plan->widest_round <= MOST_BYTES_IN_A_ROUND &&
           !may_skip_ring(comm, plan, longest) &&
           (plan->slots * aligned(longest) <= SCRATCH_BYTES || !writes_scratch(plan));
}

bool shm_is_short(const hccl_call *call) {
    const hccl_plan *plan = call->plan;
    const hccl_arguments *arguments = &call->arguments;
    bool packs_too_much = has_any_gaps(arguments) && arguments->signature.op != HCCL_NO_OP &&
                          arguments->longest_block * plan->widest_fold > PACKED_OPERAND_BYTES;
    return has_short_blocks(call->comm, plan, arguments->longest_block) &&
           (plan->link != HCCL_P2P || !plan->message_count) &&
           plan->widest_fold <= MOST_MESSAGES && plan->slots <= MOST_SLOTS &&
           !packs_too_much && !arguments->user_op &&
           !arguments->moves_to_front && !arguments->input_meets_output &&
           !arguments->device_work && arguments->signature.op != HCCL_AVERAGE &&
           has_short_rounds(plan, arguments->signature.collective);
}

/* Those of other streams may lie there for good, if no communicator ever receives them. */
static bool has_unexpected(const shm_channel *channel, uint64_t stream) {
    const shm_unexpected *message = channel->unexpected;
    while (message && stream_in(message->label) != stream) {
        message = message->next;
    }
    return message;
}

/* Returns whether each message is one block for a local peer, and nothing is set aside. */
static inline bool find_channels(short_call *it) {
    for (int i = 0; i < it->message_count; i++) {
        const hccl_message *message = it->messages + i;
        int local_rank = it->comm->settings.peers[message->peer].local_rank;
        if (local_rank < 0 || message->p2p_only || message->place_count != 1) {
            return false;
        }
        shm_channel *channel = channel_to(it->shm, local_rank, 0);
        if (has_unexpected(channel, it->stream) || channel->blocked_streams) {
            return false;
        }
        const hccl_place *place = it->places + message->first_place;
        int index = it->round->first_message + i;
        uint32_t call_hash = journal_message_hash(it->comm, message, index, i >= it->receive_count);
        it->transfers[i] = (short_transfer){channel, place, bytes_at(it, place), call_hash, 0, 0};
    }
    return true;
}

/* ---- Sending ---- */

static int first_with_same_data(const short_call *it, int index) {
    return it->receive_count + it->messages[index].same_as;
}

/* Returns whether the queues have room now, and the first ring for all that does not fit them. */
static inline bool reserve_room(short_call *it) {
    for (int i = it->receive_count; i < it->message_count; i++) {
        if (!has_free_descriptors(it->transfers[i].channel, 1 + it->messages[i].ordinal)) {
            return false;
        }
        if (it->transfers[i].bytes > INLINE_BYTES && first_with_same_data(it, i) == i) {
            it->transfers[i].staging_offset = it->staging_bytes;
            it->staging_bytes += aligned(it->transfers[i].bytes);
        }
    }
    return !it->staging_bytes ||
           (it->staging_bytes <= it->shm->ring_bytes &&
            shm_reserve(it->shm, it->shm->rings, it->staging_bytes, room_owner(it->stream, 0),
                        &it->staging_position) == ROOM_FREE);
}

static void stage_block(short_call *it, const short_transfer *send, char *to) {
    if (has_gaps_at(it, send->place)) {
        hccl_view from = view_at(it, send->place);
        hccl_gather_for_another_core(&from, 0, to, send->bytes);
    } else {
        copy_for_another_core(to, address_at(it, send->place), send->bytes);
    }
}

static void send_block(short_call *it, int index) {
    const short_transfer *send = &it->transfers[index];
    shm_descriptor *descriptor = next_descriptor(send->channel);
    shm_protocol protocol = send->bytes > INLINE_BYTES ? SHM_STAGED : SHM_INLINE;
    uint8_t type = send->bytes ? it->sent_type : HCCL_PACKED;
    hccl_envelope envelope = {send->call_hash, send->bytes, type, 0};
    shm_holding held = {0};
    if (protocol == SHM_STAGED) {
        int first = first_with_same_data(it, index);
        size_t offset = offset_of(it->shm, it->shm->rings, it->staging_position) +
                        it->transfers[first].staging_offset;
        if (first == index) {
            stage_block(it, send, own_address(it->shm, offset));
        }
        held = (shm_holding){it->shm->rings, it->staging_position, room_owner(it->stream, 0)};
        descriptor->offset = offset;
    } else if (has_gaps_at(it, send->place)) {
        stage_block(it, send, descriptor->payload);
    } else if (send->bytes) {
        memcpy(descriptor->payload, address_at(it, send->place), send->bytes);
    }
    announce(send->channel, it->stream, protocol, envelope, held);
    count_bytes_sent(it->comm, it->messages[index].peer, send->bytes);
}

/* ---- Receiving ---- */

static const shm_peer *sender_of(const short_call *it, int index) {
    return &it->shm->peers[it->comm->settings.peers[it->messages[index].peer].local_rank];
}

/* Data that is fetched only once its descriptor has come takes a second trip between the cores. A
   program that repeats its calls moves through the sender's ring in even steps. */
static void prefetch_data(const short_call *it, int index) {
    const short_transfer *receive = &it->transfers[index];
    if (receive->bytes > INLINE_BYTES && receive->bytes <= LARGEST_PREFETCH) {
        uintptr_t guess = (uintptr_t)sender_of(it, index)->segment + receive->channel->next_offset;
        for (size_t at = 0; at < receive->bytes; at += CACHE_LINE) {
            __builtin_prefetch((const char *)(guess + at));
        }
    }
}

/* Whether a message of the call's stream comes within `*looks`. Else the receive's ticket is the
   first that the peer has not written. */
static bool has_come(short_call *it, int index, int *looks) {
    short_transfer *receive = &it->transfers[index];
    int previous = it->messages[index].previous;
    receive->ticket =
        previous < 0 ? receive->channel->first_untaken : it->transfers[previous].ticket + 1;
    for (uint64_t label;;) {
        prefetch_data(it, index);
        for (; find_untaken(receive->channel, &receive->ticket, &label); receive->ticket++) {
            if (stream_in(label) == it->stream) {
                return true;
            }
        }
        if (--*looks <= 0) {
            return false;
        }
    }
}

static bool is_as_expected(const short_call *it, const short_transfer *receive) {
    const shm_descriptor *descriptor = descriptor_of(receive->channel, receive->ticket);
    uint64_t label = atomic_load_explicit(&descriptor->label, memory_order_relaxed);
    hccl_envelope found = envelope_in(descriptor, label);
    uint8_t type = receive->bytes ? journal_message_type(it->comm, false) : HCCL_PACKED;
    return protocol_in(label) <= SHM_STAGED && found.call_hash == receive->call_hash &&
           found.bytes == receive->bytes && !found.rest && accept_type(it->comm, found.dtype, type);
}

static void receive_block(short_call *it, int index) {
    const short_transfer *receive = &it->transfers[index];
    shm_descriptor *descriptor = descriptor_of(receive->channel, receive->ticket);
    shm_protocol protocol = protocol_in(descriptor->label);
    char *data =
        mapped_data(sender_of(it, index), descriptor, protocol, it->comm, it->messages[index].peer);
    if (protocol == SHM_STAGED) {
        receive->channel->next_offset = 2 * descriptor->offset - receive->channel->last_offset;
        receive->channel->last_offset = descriptor->offset;
    }
    if (receive->place->space == HCCL_BORROWED) {
        it->borrowed[receive->place->slot] = data;
    } else if (has_gaps_at(it, receive->place)) {
        hccl_view to = view_at(it, receive->place);
        hccl_scatter(&to, 0, data, receive->bytes);
    } else if (receive->bytes) {
        copy_cached(address_at(it, receive->place), data, receive->bytes);
    }
}

static void acknowledge(shm_channel *channel, uint32_t ticket) {
    take(channel, ticket);
    write_ack(channel, ticket);
    claim_lines(next_descriptor(channel), 1);
}

/* ---- The call ---- */

static void copy_block(short_call *it, const hccl_place *result, size_t bytes) {
    if (has_gaps_at(it, result) || has_gaps_at(it, result + 1)) {
        hccl_view to = view_at(it, result), from = view_at(it, result + 1);
        hccl_copy_between(&to, 0, &from, 0, bytes);
    } else {
        copy_cached(address_at(it, result), address_at(it, result + 1), bytes);
    }
}

static void run_kernel(const hccl_arguments *arguments, char *result, const void **sources,
                       int count, size_t bytes) {
    hccl_kernel kernel = hccl_find_kernel(arguments->signature.dtype, arguments->signature.op);
    kernel(result, sources, count, (uint32_t)bytes / (uint32_t)arguments->operand_bytes);
}

__attribute__((noinline)) static void fold_with_gaps(short_call *it, const hccl_place *result,
                                                     const void **sources, int count,
                                                     size_t bytes) {
    _Alignas(HCCL_ALIGNMENT) char packed[PACKED_OPERAND_BYTES];
    for (int i = 0; i < count; i++) {
        if (has_gaps_at(it, result + 1 + i)) {
            hccl_view from = view_at(it, result + 1 + i);
            hccl_gather(&from, 0, packed + i * bytes, bytes);
            sources[i] = packed + i * bytes;
        }
    }
    hccl_view to = view_at(it, result);
    run_kernel(it->arguments, packed, sources, count, bytes);
    hccl_scatter(&to, 0, packed, bytes);
}

static void fold(short_call *it, int first, int count) {
    const hccl_arguments *arguments = it->arguments;
    for (const hccl_fold *each = folds_of(it->plan) + first; count--; each++) {
        const hccl_place *result = it->places + each->first_place;
        const void *sources[MOST_MESSAGES];
        size_t bytes = bytes_at(it, result);
        for (int i = 0; i < each->source_count; i++) {
            sources[i] = address_at(it, result + 1 + i);
        }
        if (allows_spare_room(arguments->signature.collective)) {
            bytes = smaller(bytes, bytes_at(it, result + 1));
        }
        if (bytes && each->source_count == 1) {
            copy_block(it, result, bytes);
        } else if (bytes && has_any_gaps(arguments)) {
            fold_with_gaps(it, result, sources, each->source_count, bytes);
        } else if (bytes) {
            run_kernel(arguments, address_at(it, result), sources, each->source_count, bytes);
        }
    }
}

static void finish_round(short_call *it) {
    for (int i = 0; i < it->receive_count; i++) {
        receive_block(it, i);
    }
    if (it->round->fold_count) {
        fold(it, it->round->first_fold + it->round->early_count, it->round->fold_count);
    }
    for (int i = 0; i < it->receive_count; i++) {
        acknowledge(it->transfers[i].channel, it->transfers[i].ticket);
    }
    if (it->staging_bytes) {
        shm_claim_next_room(it->shm, it->shm->rings, it->staging_bytes);
    }
}

/* `it` is not cleared: that would take too long. */
static inline void describe(short_call *it, hccl_comm *comm, const hccl_call *call, int round) {
    it->comm = comm;
    it->shm = shm_of(comm);
    it->plan = call->plan;
    it->arguments = &call->arguments;
    it->places = places_in(call->plan);
    it->round = rounds_of(call->plan) + round;
    it->messages = messages_of(call->plan) + it->round->first_message;
    it->receive_count = it->round->receive_count;
    it->message_count = it->receive_count + it->round->send_count;
    it->sent_type = journal_message_type(comm, true);
    it->stream = stream_of(comm->journal.key, HCCL_COLLECTIVE_TRAFFIC);
    it->staging_bytes = 0;
}

/* Sends all of the round's messages, or none. */
static inline bool send_all(short_call *it) {
    bool has_room = reserve_room(it);
    for (int i = it->receive_count; has_room && i < it->message_count; i++) {
        send_block(it, i);
    }
    return has_room;
}

typedef enum { ROUND_WAITS, ROUND_DECLINED, ROUND_IS_OVER } round_outcome;

static inline round_outcome advance_round(short_call *it, int *looks) {
    hccl_comm *comm = it->comm;
    bool has_channels = find_channels(it);
    if (comm->short_stage == SHORT_UNSENT && !(has_channels && send_all(it))) {
        /* The slice loop knows the other rings. */
        return has_channels && !it->staging_bytes ? ROUND_WAITS : ROUND_DECLINED;
    }
    if (comm->short_stage != SHORT_POSTED && it->round->early_count) {
        fold(it, it->round->first_fold, it->round->early_count);
    }
    comm->short_stage = SHORT_POSTED;
    if (!has_channels) {
        return ROUND_DECLINED;
    }
    if (!*looks && it->receive_count) {
        return ROUND_WAITS;
    }
    for (int i = 0; i < it->receive_count; i++) {
        const short_transfer *receive = &it->transfers[i];
        if (!has_come(it, i, looks)) {
            /* Calls that began earlier may yet empty a full queue. */
            bool is_stuck = registry.busy_comms == comm &&
                            shm_must_make_way(receive->channel, receive->ticket);
            return is_stuck ? ROUND_DECLINED : ROUND_WAITS;
        }
        if (!is_as_expected(it, receive)) {
            return ROUND_DECLINED;
        }
    }
    finish_round(it);
    return ROUND_IS_OVER;
}

bool shm_advance_short(hccl_comm *comm, const hccl_call *call, int looks) {
    short_call it;
    for (; comm->short_round < call->plan->round_count; comm->short_round++) {
        describe(&it, comm, call, comm->short_round);
        round_outcome outcome = advance_round(&it, &looks);
        if (outcome != ROUND_IS_OVER) {
            return outcome == ROUND_WAITS;
        }
        comm->short_stage = SHORT_UNSENT;
    }
    comm->short_stage = SHORT_DONE;
    return true;
}

bool shm_send_ahead(hccl_comm *comm, const hccl_call *call, uint32_t call_hash) {
    short_call it;
    describe(&it, comm, call, 0);
    const hccl_arguments *arguments = &call->arguments;
    it.sent_type = checked_type(comm, arguments->signature.dtype) | arguments->input_order;
    if (!find_channels(&it)) {
        return false;
    }
    for (int i = it.receive_count; i < it.message_count; i++) {
        it.transfers[i].call_hash = call_hash;
    }
    return send_all(&it);
}
