/* A small call whose messages are all in one round, without the slice loop. Its lanes and transfers
   would take longer than the messages do. Peers see no difference. */
#include <string.h>

#include "state/journal.h"
#include "transport/shm/messages.h"

enum { MOST_MESSAGES = 32, MOST_SLOTS = 32, SCRATCH_BYTES = 16 << 10, LOOKS_FOR_A_PEER = 400 };
enum { LARGEST_PREFETCH = 2 * CACHE_LINE }; /* More would hold up the writer. */

typedef struct {
    shm_channel *channel;
    const hccl_place *place;
    uint32_t bytes, call_hash;
    size_t staging_offset; /* Of a send that does not fit its descriptor. */
} short_transfer;

typedef struct {
    hccl_comm *comm;
    hccl_shm *shm;
    const hccl_plan *plan;
    const hccl_arguments *arguments;
    const hccl_place *places;
    int receive_count; /* The sends follow them. */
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

static uint8_t type_of(const short_call *it, size_t bytes, bool sending) {
    return bytes ? journal_message_type(it->comm, sending) : HCCL_PACKED;
}

/* The engine lock is held throughout, so no copy may be a long one. */
bool shm_is_short(const hccl_plan *plan, const hccl_arguments *arguments) {
    int64_t longest = arguments->longest_block;
    const hccl_round *first = rounds_of(plan);
    return longest <= smaller(LONG_COPY_BYTES, plan->slice_bytes) && plan->parts == 1 &&
           (plan->link != HCCL_P2P || !plan->message_count) && plan->round_count &&
           plan->message_count == first->receive_count + first->send_count &&
           plan->message_count <= MOST_MESSAGES && plan->widest_fold <= MOST_MESSAGES &&
           plan->slots <= MOST_SLOTS && plan->slots * aligned(longest) <= SCRATCH_BYTES &&
           !arguments->input.has_gaps && !arguments->output.has_gaps && !arguments->user_op &&
           !arguments->moves_to_front && !arguments->input_meets_output &&
           !arguments->device_work && arguments->signature.op != HCCL_AVERAGE;
}

/* Those of other streams may lie there for good, if no communicator ever receives them. */
static bool has_unexpected(const shm_channel *channel, uint64_t stream) {
    const shm_unexpected *message = channel->unexpected;
    while (message && stream_in(message->label) != stream) {
        message = message->next;
    }
    return message;
}

/* Returns whether each message has a queue to itself, with room and with nothing set aside. */
static bool find_channels(short_call *it) {
    for (int i = 0; i < it->plan->message_count; i++) {
        const hccl_message *message = messages_of(it->plan) + i;
        int local_rank = it->comm->settings.peers[message->peer].local_rank;
        if (local_rank < 0 || message->p2p_only || message->place_count != 1 || message->ordinal) {
            return false;
        }
        shm_channel *channel = channel_to(it->shm, local_rank, 0);
        if (has_unexpected(channel, it->stream) || channel->blocked_streams ||
            !has_free_descriptor(channel)) {
            return false;
        }
        const hccl_place *place = it->places + message->first_place;
        uint32_t call_hash = journal_message_hash(it->comm, message, i, i >= it->receive_count);
        it->transfers[i] = (short_transfer){channel, place, bytes_at(it, place), call_hash, 0};
    }
    return true;
}

/* ---- Sending ---- */

static int first_with_same_data(const short_call *it, int index) {
    return it->receive_count + messages_of(it->plan)[index].same_as;
}

/* Returns whether the first ring has room now for all that does not fit a descriptor. */
static bool reserve_staging(short_call *it) {
    for (int i = it->receive_count; i < it->plan->message_count; i++) {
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

static void send_block(short_call *it, int index) {
    const short_transfer *send = &it->transfers[index];
    shm_descriptor *descriptor = next_descriptor(send->channel);
    shm_protocol protocol = send->bytes > INLINE_BYTES ? SHM_STAGED : SHM_INLINE;
    hccl_envelope envelope = {send->call_hash, send->bytes, type_of(it, send->bytes, true), 0};
    shm_holding held = {0};
    if (protocol == SHM_STAGED) {
        int first = first_with_same_data(it, index);
        size_t offset = offset_of(it->shm, it->shm->rings, it->staging_position) +
                        it->transfers[first].staging_offset;
        if (first == index) {
            copy_for_another_core(own_address(it->shm, offset), address_at(it, send->place),
                                  send->bytes);
        }
        held = (shm_holding){it->shm->rings, it->staging_position, room_owner(it->stream, 0)};
        descriptor->offset = offset;
    } else if (send->bytes) {
        memcpy(descriptor->payload, address_at(it, send->place), send->bytes);
    }
    announce(send->channel, it->stream, protocol, envelope, held);
    count_bytes_sent(it->comm, messages_of(it->plan)[index].peer, send->bytes);
}

/* ---- Receiving ---- */

static const shm_peer *sender_of(const short_call *it, int index) {
    return &it->shm->peers[it->comm->settings.peers[messages_of(it->plan)[index].peer].local_rank];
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

/* Whether the message is the next in its queue, within `*looks`. */
static bool has_come(const short_call *it, int index, int *looks) {
    const short_transfer *receive = &it->transfers[index];
    uint32_t ticket = receive->channel->first_untaken;
    uint64_t label;
    for (prefetch_data(it, index); !find_untaken(receive->channel, &ticket, &label);) {
        if (--*looks <= 0) {
            return false;
        }
        prefetch_data(it, index);
    }
    hccl_envelope found = envelope_in(descriptor_of(receive->channel, ticket), label);
    return stream_in(label) == it->stream && protocol_in(label) <= SHM_STAGED &&
           found.call_hash == receive->call_hash && found.bytes == receive->bytes && !found.rest &&
           accept_type(it->comm, found.dtype, type_of(it, receive->bytes, false));
}

static void receive_block(short_call *it, int index) {
    const short_transfer *receive = &it->transfers[index];
    shm_descriptor *descriptor = descriptor_of(receive->channel, receive->channel->first_untaken);
    shm_protocol protocol = protocol_in(descriptor->label);
    char *data = mapped_data(sender_of(it, index), descriptor, protocol, it->comm,
                             messages_of(it->plan)[index].peer);
    if (protocol == SHM_STAGED) {
        receive->channel->next_offset = 2 * descriptor->offset - receive->channel->last_offset;
        receive->channel->last_offset = descriptor->offset;
    }
    if (receive->place->space == HCCL_BORROWED) {
        it->borrowed[receive->place->slot] = data;
    } else if (receive->bytes) {
        copy_cached(address_at(it, receive->place), data, receive->bytes);
    }
}

static void acknowledge(shm_channel *channel) {
    uint32_t ticket = channel->first_untaken;
    take(channel, ticket);
    write_ack(channel, ticket);
    claim_lines(next_descriptor(channel), 1);
}

/* ---- The call ---- */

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
            memmove(address_at(it, result), address_at(it, result + 1), bytes);
        } else if (bytes) {
            hccl_signature signature = arguments->signature;
            hccl_kernel kernel = hccl_find_kernel(signature.dtype, signature.op);
            kernel(address_at(it, result), sources, each->source_count,
                   (uint32_t)bytes / (uint32_t)arguments->operand_bytes);
        }
    }
}

static void finish(short_call *it) {
    const hccl_round *round = rounds_of(it->plan);
    for (int i = 0; i < it->receive_count; i++) {
        receive_block(it, i);
    }
    /* Those of later rounds too, which move what an in-place call could not write at once. */
    int first = round->first_fold + round->early_count;
    fold(it, first, it->plan->fold_count - first);
    for (int i = 0; i < it->receive_count; i++) {
        acknowledge(it->transfers[i].channel);
    }
    if (it->staging_bytes) {
        shm_claim_next_room(it->shm, it->shm->rings, it->staging_bytes);
    }
}

/* `it` is not cleared: that would take too long. Returns false if a queue is not free. */
static inline bool describe(short_call *it, hccl_comm *comm, const hccl_call *call) {
    it->comm = comm;
    it->shm = shm_of(comm);
    it->plan = call->plan;
    it->arguments = &call->arguments;
    it->places = places_in(call->plan);
    it->receive_count = rounds_of(call->plan)->receive_count;
    it->stream = stream_of(comm->journal.key, HCCL_COLLECTIVE_TRAFFIC);
    it->staging_bytes = 0;
    return find_channels(it);
}

static inline bool finish_if_all_have_come(short_call *it, int looks) {
    for (int i = 0; i < it->receive_count; i++) {
        if (!has_come(it, i, &looks)) {
            return false;
        }
    }
    finish(it);
    return true;
}

short_outcome shm_run_short(hccl_comm *comm, const hccl_call *call, bool spins_for_peers) {
    const hccl_plan *plan = call->plan;
    const hccl_round *round = rounds_of(plan);
    short_call it;
    if (!shm_is_short(plan, &call->arguments) || !describe(&it, comm, call) ||
        !reserve_staging(&it)) {
        return SHORT_DECLINED;
    }
    for (int i = it.receive_count; i < plan->message_count; i++) {
        send_block(&it, i);
    }
    if (round->early_count) { /* They write only the output, so the slice loop can take over. */
        fold(&it, round->first_fold, round->early_count);
    }
    return finish_if_all_have_come(&it, spins_for_peers ? LOOKS_FOR_A_PEER : 1) ? SHORT_DONE
                                                                                : SHORT_POSTED;
}

bool shm_finish_short(hccl_comm *comm, const hccl_call *call) {
    short_call it;
    return describe(&it, comm, call) && finish_if_all_have_come(&it, 1);
}
