/* Reads the transfers of a batch. hccl_mpi/api/batch.py has the rules. */
#include <stdlib.h>

#include "frontend/python/arguments.h"
#include "frontend/python/buffer_spec.h"

/* All pairs are compared for overlaps. Python sorts a longer batch. */
enum { MOST_ITEMS = 1024 };

typedef struct {
    hccl_batch_item *items;
    byte_range *addresses;
    int count;
} item_list;

static bool read_items(const hccl_comm_settings *settings, PyObject *pairs, int count, bool sending,
                       item_list *list, held_resources *held) {
    const spec_form form = {.role = ONE_BLOCK, .written = !sending};
    for (int number = 0; number < count; number++) {
        PyObject *pair = item(pairs, number);
        int64_t peer;
        buffer_spec spec;
        if (!pair || sequence_size(pair) != 2 || !read_integer(item(pair, 1), &peer)) {
            return false;
        }
        if (peer == hccl_loaded_mpi()->proc_null) {
            continue;
        }
        if (peer < 0 || peer >= settings->size ||
            !read_buffer_spec(&form, item(pair, 0), &spec, held)) {
            return false;
        }
        list->addresses[list->count] = addresses_of(&spec.given.memory, spec.laid.reach);
        list->items[list->count++] =
            (hccl_batch_item){spec.laid.blocks, peer, number, spec.laid.type->element, sending, 0};
    }
    return true;
}

/* The sends come first. */
static bool mark_overlaps(item_list *list) {
    for (int receive = 0; receive < list->count; receive++) {
        for (int other = 0; other < receive && !list->items[receive].sending; other++) {
            hccl_batch_item *earlier = &list->items[other];
            if (ranges_meet(list->addresses[other], list->addresses[receive])) {
                if (!earlier->data.has_gaps && !list->items[receive].data.has_gaps) {
                    return false;
                }
                earlier->meets_output = earlier->sending;
            }
        }
    }
    return true;
}

static const hccl_batch_item *next_own(const item_list *list, int *index, int rank, bool sending) {
    while (*index < list->count) {
        const hccl_batch_item *each = &list->items[(*index)++];
        if (each->peer == rank && each->sending == sending) {
            return each;
        }
    }
    return NULL;
}

static bool own_items_pair_up(const item_list *list, int rank) {
    for (int sends = 0, receives = 0;;) {
        const hccl_batch_item *send = next_own(list, &sends, rank, true);
        const hccl_batch_item *receive = next_own(list, &receives, rank, false);
        if (!send || !receive) {
            return send == receive;
        }
        if (send->data.length != receive->data.length ||
            !types_match(send->dtype, receive->dtype)) {
            return false;
        }
    }
}

bool read_batch_arguments(const hccl_comm_settings *settings, hccl_collective name, PyObject *sends,
                          PyObject *receives, hccl_arguments *arguments, held_resources *held) {
    Py_ssize_t send_count = sequence_size(sends), receive_count = sequence_size(receives);
    Py_ssize_t room = send_count + receive_count;
    if (send_count < 0 || receive_count < 0 || room > MOST_ITEMS) {
        return false;
    }
    item_list list = {0};
    list.items = hold(held, free, malloc(1 + room * (sizeof *list.items + sizeof *list.addresses)));
    if (!list.items) {
        return false;
    }
    list.addresses = (byte_range *)(list.items + room);
    if (!read_items(settings, sends, send_count, true, &list, held) ||
        !read_items(settings, receives, receive_count, false, &list, held) ||
        !mark_overlaps(&list) || !own_items_pair_up(&list, settings->rank)) {
        return false;
    }
    *arguments = (hccl_arguments){
        .signature = {.collective = name, .op = HCCL_NO_OP},
        .items = list.items,
        .item_count = list.count,
    };
    for (int i = 0; i < list.count; i++) {
        arguments->bytes += list.items[i].data.length;
    }
    return true;
}
