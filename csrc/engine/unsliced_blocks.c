#include "engine/unsliced_blocks.h"

#include "state/chunks.h"

/* A collective's second round means that it works in place, which only slices can. */
bool may_move_whole(const hccl_run *run) {
    return run->plan->unsliced_past && (run->plan->round_count == 1 || is_transfer(run));
}

bool lends_blocks(const hccl_run *run) {
    if (!may_move_whole(run) || run->input.device || run->output.device) {
        return false;
    }
    int64_t for_peers = 0;
    for (int i = 0; i < run->plan->message_count; i++) {
        const hccl_place *place = run->places + run->messages[i].first_place;
        for_peers += place->space == HCCL_INPUT ? block_length(&run->input, place->block) : 0;
    }
    return for_peers > run->plan->unsliced_past;
}

void leave_out_whole_blocks(hccl_lane *lane) {
    hccl_run *run = lane->run;
    run->has_offered = false;
    run->sliced_bytes = 0;
    for (int i = 0; i < run->plan->message_count; i++) {
        const hccl_place *place = run->places + run->messages[i].first_place;
        if (!run->moved_whole[i] && place->space != HCCL_HEADER) {
            int64_t length = block_length(blocks_of(lane, place), place->block);
            run->sliced_bytes = larger(run->sliced_bytes, length);
        }
    }
}
