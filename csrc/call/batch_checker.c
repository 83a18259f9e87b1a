/* The checker's rules for a batch of sends and receives. */
#include <stdlib.h>

#include "call/array_order.h"
#include "call/checker.h"

/* Only sends may share memory. With gaps they may interleave, and the send is then copied first. */
static bool check_overlaps(const given_transfer *transfers, int count, hccl_batch_item *items) {
    memory_span *spans = malloc(1 + count * sizeof *spans);
    if (!spans) {
        return refuse_for_memory();
    }
    int listed = 0, pair[2];
    for (int i = 0; i < count; i++) {
        const call_buffer *buffer = &transfers[i].buffer;
        if (!is_sparse(buffer)) {
            listed = list_spans(buffer, !transfers[i].sending, i, spans, listed);
            continue;
        }
        byte_range addresses = addresses_of(buffer);
        for (int other = 0; other < count; other++) {
            items[smaller(i, other)].meets_output |=
                transfers[i].sending != transfers[other].sending &&
                ranges_meet(addresses, addresses_of(&transfers[other].buffer));
        }
    }
    bool overlap = find_overlap(spans, listed, pair);
    free(spans);
    return !overlap || refuse(HCCL_BAD_VALUE, "%s overlaps %s, expected separate memory",
                              transfers[pair[1]].buffer.name, transfers[pair[0]].buffer.name);
}

static const given_transfer *next_own(const given_transfer *from, const given_transfer *end,
                                      int rank, bool sending) {
    while (from < end && !(from->peer == rank && from->sending == sending)) {
        from++;
    }
    return from;
}

static bool check_own_transfers(const given_transfer *transfers, int count, int rank) {
    const given_transfer *end = transfers + count, *send = transfers, *receive = transfers;
    int own[2] = {0};
    for (int i = 0; i < count; i++) {
        own[transfers[i].sending] += transfers[i].peer == rank;
    }
    if (own[true] != own[false]) {
        return refuse(HCCL_BAD_VALUE,
                      "rank %d lists %d sends to itself and %d receives from itself, expected as "
                      "many of each",
                      rank, own[true], own[false]);
    }
    for (int i = 0; i < own[true]; i++) {
        const call_buffer *sent = &(send = next_own(send, end, rank, true))->buffer;
        const call_buffer *room = &(receive = next_own(receive, end, rank, false))->buffer;
        const hccl_datatype *ours = sent->type, *theirs = room->type;
        if (sent->total != room->total ||
            (sent->total && !types_match(ours->element, theirs->element))) {
            return refuse(HCCL_OWN_MISMATCH,
                          "rank %d sends %ld %s where rank %d receives %ld %s (%s of rank %d)",
                          rank, sent->total / ours->element_bytes,
                          hccl_constants.element_names[ours->element % 32], rank,
                          room->total / theirs->element_bytes,
                          hccl_constants.element_names[theirs->element % 32], sent->name, rank);
        }
        send++, receive++;
    }
    return true;
}

bool check_batch(const communicator *comm, hccl_collective name, const given_transfer *transfers,
                 int count, hccl_arguments *arguments, held_resources *held) {
    hccl_batch_item *items = hold_memory(held, count * sizeof *items);
    if (!items) {
        return false;
    }
    *arguments = (hccl_arguments){
        .signature = {.collective = name, .op = HCCL_NO_OP}, .items = items, .item_count = count};
    for (int i = 0; i < count; i++) {
        const given_transfer *each = &transfers[i];
        items[i] = (hccl_batch_item){
            each->buffer.blocks,     each->peer,    each->number, each->buffer.type->element,
            order_of(&each->buffer), each->sending, false};
        arguments->bytes += each->buffer.total;
        if (each->buffer.memory.device && !await_stream_of(&each->buffer, arguments, held)) {
            return false;
        }
    }
    return check_overlaps(transfers, count, items) &&
           check_own_transfers(transfers, count, comm->settings->rank);
}
