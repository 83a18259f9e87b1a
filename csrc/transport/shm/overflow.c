/* A receiver that is in none of our calls empties neither queue nor ring, and may itself be waiting
   for the sender. So small messages that have found no room for a while go through MPI, which
   keeps them in the receiver's memory. */
#include <stdlib.h>

#include "mpi/outbox.h"
#include "state/chunks.h"
#include "transport/shm/messages.h"

/* A receiver that is catching up is waited for, so that the two get back to shared memory. */
static bool has_waited_enough(shm_channel *channel) {
    int64_t now = now_ns();
    uint32_t taken = channel->theirs->overflows_taken;
    uint32_t under_way = channel->ours->overflows_sent - taken;
    if (taken != channel->overflows_seen_taken) {
        channel->overflows_seen_taken = taken;
        channel->catching_up_since = now;
    }
    channel->blocked_since = channel->blocked_since ?: now;
    int64_t since = larger(channel->blocked_since, under_way ? channel->catching_up_since : 0);
    return under_way < SURE_LEAD && now - since >= PATIENCE_WITH_RECEIVER;
}

bool shm_overflow(hccl_lane *lane, hccl_transfer *transfer, shm_channel *channel) {
    const hccl_comm_settings *settings = &lane->comm->settings;
    if (!has_waited_enough(channel)) {
        return false;
    }
    _Alignas(shm_unexpected) char room[sizeof(shm_unexpected) + SMALL_MESSAGE_BYTES];
    shm_unexpected *message = (shm_unexpected *)room;
    *message = (shm_unexpected){NULL, label_of(stream_of_lane(lane), transfer->dtype, SHM_OVERFLOW),
                                envelope_of(lane, transfer)};
    gather_chunks(lane, transfer, message->data);
    hccl_handle data = settings->fabric->data;
    int peer = settings->peers[transfer->message->peer].rank;
    size_t apart = transfer->bytes > MOST_BYTES_WITH_HEADER ? transfer->bytes : 0;
    size_t first = sizeof *message + transfer->bytes - apart;
    if (!outbox_send(data, peer, OVERFLOW_TAG, message, first, false, transfer) ||
        (apart && !outbox_send(data, peer, OVERFLOW_TAG, message->data, apart, false, transfer))) {
        note_fault(lane->comm, HCCL_OUT_OF_MEMORY);
        return false;
    }
    channel->ours->overflows_sent++;
    return true;
}

static void *take_next(const hccl_comm *comm, int peer) {
    const hccl_comm_settings *settings = &comm->settings;
    void *taken;
    int error =
        mpi_take(settings->peers[peer].rank, OVERFLOW_TAG, settings->fabric->data, &taken, NULL);
    return error ? NULL : taken;
}

/* Returns false until the data has come. */
static bool join_data(const hccl_comm *comm, int peer, shm_channel *channel) {
    size_t bytes = channel->overflow_header->envelope.bytes;
    shm_unexpected *grown = realloc(channel->overflow_header, sizeof *grown + bytes);
    void *data = grown ? take_next(comm, peer) : NULL;
    channel->overflow_header = grown ?: channel->overflow_header;
    if (data) {
        memcpy(grown->data, data, bytes);
    }
    bool has_come = data;
    free(data);
    return has_come;
}

shm_unexpected *shm_take_overflow(const hccl_comm *comm, int peer, shm_channel *channel) {
    shm_unexpected *message = channel->overflow_header ?: take_next(comm, peer);
    channel->overflow_header = message;
    if (!message ||
        (message->envelope.bytes > MOST_BYTES_WITH_HEADER && !join_data(comm, peer, channel))) {
        return NULL;
    }
    message = channel->overflow_header;
    channel->overflow_header = NULL;
    channel->ours->overflows_taken++;
    return message;
}
