/* A call of one round whose messages all fit their descriptors, without the slice loop. Its lanes
   and transfers would take longer than the messages do. Peers see no difference. */
#include <string.h>

#include "journal.h"
#include "progress.h"
#include "shm.h"

enum { MOST_MESSAGES = 32, MOST_SLOTS = 32, LOOKS_FOR_A_PEER = 400 };

typedef struct {
    hccl_comm *comm;
    const hccl_plan *plan;
    const hccl_arguments *arguments;
    const hccl_place *places;
    uint64_t stream;
    uint32_t call_hash;
    shm_channel *channels[MOST_MESSAGES];
    _Alignas(CACHE_LINE) char slots[MOST_SLOTS][CACHE_LINE];
} short_call;

static const hccl_blocks *blocks_at(const short_call *it, const hccl_place *place) {
    return place->space == HCCL_INPUT ? &it->arguments->input : &it->arguments->output;
}

static size_t bytes_at(const short_call *it, const hccl_place *place) {
    return block_length(blocks_at(it, place), place->block);
}

static char *address_at(short_call *it, const hccl_place *place) {
    const hccl_blocks *blocks = blocks_at(it, place);
    return place->space <= HCCL_OUTPUT
               ? (char *)((uintptr_t)blocks->base + block_offset(blocks, place->block))
               : it->slots[place->slot];
}

static uint8_t type_of(const short_call *it, size_t bytes, bool sending) {
    return bytes ? journal_message_type(it->comm, sending) : HCCL_PACKED;
}

static bool is_short(const hccl_plan *plan, const hccl_arguments *arguments) {
    return arguments->longest_block <= INLINE_BYTES && plan->round_count == 1 && plan->parts == 1 &&
           plan->link != HCCL_P2P && plan->message_count <= MOST_MESSAGES &&
           plan->slots <= MOST_SLOTS && plan->widest_fold <= MOST_MESSAGES &&
           !has_pair_counts(arguments->signature.collective) && !arguments->input.has_gaps &&
           !arguments->output.has_gaps && !arguments->user_op && !arguments->moves_to_front &&
           !arguments->input_meets_output;
}

/* Returns whether each message has a queue to itself, with room and with nothing set aside. */
static bool find_channels(short_call *it) {
    for (int i = 0; i < it->plan->message_count; i++) {
        const hccl_message *message = messages_of(it->plan) + i;
        int local_rank = it->comm->settings.peers[message->peer].local_rank;
        if (local_rank < 0 || message->p2p_only || message->place_count != 1 || message->ordinal) {
            return false;
        }
        shm_channel *channel = it->channels[i] = channel_to(shm_of(it->comm), local_rank, 0);
        if (channel->unexpected || channel->blocked_streams || !shm_has_free_descriptor(channel)) {
            return false;
        }
    }
    return true;
}

static void send_block(short_call *it, shm_channel *channel, const hccl_place *place) {
    uint32_t ticket = ++channel->sends_announced;
    shm_descriptor *descriptor = &channel->ours->descriptors[ticket % HCCL_QUEUE_DEPTH];
    size_t bytes = bytes_at(it, place);
    channel->holdings[ticket % HCCL_QUEUE_DEPTH].ring = NULL;
    if (bytes) {
        memcpy(descriptor->payload, address_at(it, place), bytes);
    }
    descriptor->call_hash = it->call_hash;
    descriptor->bytes = bytes;
    uint64_t label = label_of(it->stream, type_of(it, bytes, true), SHM_INLINE, ticket);
    atomic_store_explicit(&descriptor->label, label, memory_order_release);
}

/* Whether the message is the next in its queue, within `*looks`. */
static bool has_come(const short_call *it, const shm_channel *channel, const hccl_place *place,
                     int *looks) {
    uint32_t ticket = channel->first_untaken;
    uint64_t label;
    while (!find_untaken(channel, &ticket, &label)) {
        if (--*looks <= 0) {
            return false;
        }
    }
    const shm_descriptor *descriptor = descriptor_of(channel, ticket);
    size_t bytes = bytes_at(it, place);
    return stream_in(label) == it->stream && protocol_in(label) == SHM_INLINE &&
           descriptor->call_hash == it->call_hash && descriptor->bytes == bytes &&
           types_match(dtype_in(label), type_of(it, bytes, false));
}

static void receive_block(short_call *it, shm_channel *channel, const hccl_place *place) {
    uint32_t ticket = channel->first_untaken;
    if (bytes_at(it, place)) {
        memcpy(address_at(it, place), descriptor_of(channel, ticket)->payload, bytes_at(it, place));
    }
    take(channel, ticket);
    write_ack(channel, ticket);
    claim_next_descriptor(channel);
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
        if (bytes && each->source_count == 1) {
            memmove(address_at(it, result), address_at(it, result + 1), bytes);
        } else if (bytes) {
            hccl_signature signature = arguments->signature;
            hccl_kernel kernel = hccl_find_kernel(signature.dtype, signature.op);
            kernel(address_at(it, result), sources, each->source_count,
                   (uint32_t)bytes / (uint32_t)arguments->operand_bytes);
        }
    }
}

short_outcome shm_run_short(hccl_comm *comm, const hccl_call *call) {
    const hccl_plan *plan = call->plan;
    if (!is_short(plan, &call->arguments)) {
        return SHORT_DECLINED;
    }
    short_call it; /* Not cleared: that would take too long. */
    it.comm = comm;
    it.plan = plan;
    it.arguments = &call->arguments;
    it.places = places_in(plan);
    it.stream = stream_of(comm->journal.key, HCCL_COLLECTIVE_TRAFFIC);
    it.call_hash = comm->journal.records[comm->journal.started % HCCL_JOURNAL_LENGTH].hash;
    if (!find_channels(&it)) {
        return SHORT_DECLINED;
    }
    const hccl_round *round = rounds_of(plan);
    const hccl_message *messages = messages_of(plan);
    for (int i = round->receive_count; i < plan->message_count; i++) {
        send_block(&it, it.channels[i], it.places + messages[i].first_place);
    }
    int looks = !call->nonblocking && expects_prompt_peers() ? LOOKS_FOR_A_PEER : 1;
    for (int i = 0; i < round->receive_count; i++) {
        if (!has_come(&it, it.channels[i], it.places + messages[i].first_place, &looks)) {
            return SHORT_HAS_SENT;
        }
    }
    fold(&it, round->first_fold, round->early_count);
    for (int i = 0; i < round->receive_count; i++) {
        receive_block(&it, it.channels[i], it.places + messages[i].first_place);
    }
    fold(&it, round->first_fold + round->early_count, round->fold_count);
    return SHORT_DONE;
}
