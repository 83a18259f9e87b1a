#include "transport/shm/messages.h"

static bool start(hccl_lane *lane, hccl_transfer *transfer) {
    return transfer->sending ? shm_start_send(lane, transfer) : shm_start_receive(lane, transfer);
}

static void abandon(hccl_lane *lane) {
    for (int i = 0; i < lane->round->receive_count; i++) {
        const hccl_transfer *transfer = &lane->transfers[i];
        bool is_in_block =
            transfer->state == TRANSFER_PENDING && !lane->offset && moves_whole(lane, transfer);
        if (transfer->state == TRANSFER_BORROWED || is_in_block) {
            write_ack(channel_of(lane, transfer), shm_transfer(transfer)->ticket);
        }
    }
    shm_withdraw(lane);
}

const hccl_transport shm_transport = {
    .post = shm_post,
    .start = start,
    .test = shm_test_send,
    .release = shm_release,
    .abandon = abandon,
    .clean_up = shm_clean_up,
    .awaits = shm_awaits_ack,
    .unblock = shm_unblock,
    .reset = shm_discard,
    .close = free_regions,
    .leave = detach_segments,
};
