#include "engine/meeting.h"

#include "engine/slice_loop.h"

/* An Allgather in place, in one round. Place n is rank n's record. */
static void write_plan(hccl_plan *plan, int rank, int size, size_t record_bytes) {
    int peers = size - 1;
    *plan = (hccl_plan){.slice_bytes = aligned(record_bytes),
                        .link = HCCL_SHARED_MEMORY,
                        .parts = 1,
                        .lanes = 1,
                        .round_count = 1,
                        .message_count = 2 * peers,
                        .widest_round = 2 * peers};
    *(hccl_round *)rounds_of(plan) = (hccl_round){.receive_count = peers, .send_count = peers};
    hccl_message *receives = (hccl_message *)messages_of(plan), *sends = receives + peers;
    for (int i = 0; i < peers; i++) {
        int peer = (rank + 1 + i) % size;
        receives[i] = (hccl_message){peer, .first_place = peer, .place_count = 1, .previous = -1};
        sends[i] = (hccl_message){peer, .first_place = rank, .place_count = 1, .previous = -1};
    }
    for (int block = 0; block < size; block++) {
        ((hccl_place *)places_in(plan))[block] = (hccl_place){HCCL_OUTPUT, .block = block};
    }
}

void prepare_meetings(meeting *it, hccl_comm *comm, void *records, size_t record_bytes) {
    int size = comm->settings.size;
    hccl_blocks blocks = {records, .stride = record_bytes, .length = record_bytes, .count = size};
    it->comm = comm;
    it->arguments = (hccl_arguments){
        .signature = {.collective = HCCL_ALLGATHER, .op = HCCL_NO_OP},
        .input = blocks,
        .output = blocks,
        .longest_block = record_bytes,
        .bytes = size * record_bytes,
    };
    write_plan((hccl_plan *)it->plan, comm->settings.rank, size, record_bytes);
}

void begin_meeting(meeting *it) {
    slices_start(&it->comm->run, it->comm, (const hccl_plan *)it->plan, &it->arguments, 0);
}

bool advance_meeting(meeting *it, bool *moved) {
    hccl_run *run = &it->comm->run;
    *moved |= slices_advance(run);
    if (is_stopped(it->comm) || run->lanes_left) {
        return false;
    }
    slices_finish(run);
    /* The call goes on, and may yet be abandoned. */
    run->workspace = NULL;
    run->lane_count = 0;
    return true;
}
