#include "engine/slice_loop.h"

#include <stdlib.h>

#include "engine/folds.h"
#include "engine/staging.h"
#include "engine/unsliced_blocks.h"
#include "state/chunks.h"
#include "state/journal.h"
#include "state/workspace.h"
#include "transport/transports.h"

/* From here on it is worth measuring whether the output should bypass the cache. A smaller one fits
   a core's share of it, and the program's next step would lose more than the call gains. */
enum { LARGE_OUTPUT_BYTES = 4 << 20 };

/* ---- One round ---- */

static void measure(hccl_lane *lane, hccl_transfer *transfer, const hccl_message *message,
                    bool sending) {
    *transfer = (hccl_transfer){.message = message, .sending = sending, .contiguous = true};
    for (int i = 0; i < message->place_count; i++) {
        const hccl_place *place = places_of(lane, transfer) + i;
        if (place->space == HCCL_BORROWED) {
            lane->borrowed[place->slot] = slot_address(lane, place->slot);
        }
        hccl_chunk chunk = locate(lane, place);
        if (!transfer->bytes) {
            transfer->address = chunk.address;
        }
        uintptr_t end = (uintptr_t)transfer->address + transfer->bytes;
        if (chunk.bytes && (!chunk.address || (uintptr_t)chunk.address != end)) {
            transfer->contiguous = false;
        }
        transfer->bytes += chunk.bytes;
    }
}

static void post_round(hccl_lane *lane) {
    const hccl_run *run = lane->run;
    const hccl_round *round = lane->round;
    const hccl_message *messages = run->messages + round->first_message;
    for (int i = 0; i < transfer_count(lane); i++) {
        hccl_transfer *transfer = &lane->transfers[i];
        measure(lane, transfer, &messages[i], i >= round->receive_count);
        if (messages[i].previous >= 0) {
            const hccl_transfer *previous = &lane->transfers[messages[i].previous];
            transfer->previous = previous->transport ? previous : previous->previous;
        }
        /* The first slice sends empty messages too: they carry the call's hash. */
        if ((!transfer->bytes && lane->offset) || (transfer->sending && run->was_posted) ||
            moves_whole(lane, transfer)) {
            continue;
        }
        if (!is_transfer(run)) {
            transfer->call_hash = journal_message_hash(lane->comm, &messages[i],
                                                       round->first_message + i, transfer->sending);
        }
        transfer->dtype = is_transfer(run) || !transfer->bytes
                              ? HCCL_PACKED
                              : journal_message_type(lane->comm, transfer->sending);
        transfer->state = TRANSFER_PENDING;
        transfer->transport = transport_to(lane, messages[i].peer);
        transfer->transport->post(lane, transfer);
        if (transfer->sending) {
            count_bytes_sent(lane->comm, messages[i].peer, transfer->bytes);
        }
    }
}

/* Returns whether every receive has arrived. */
static bool advance_receives(hccl_lane *lane, bool *moved) {
    bool all_here = true, one_is_late = false;
    for (int i = 0; i < lane->round->receive_count; i++) {
        hccl_transfer *transfer = &lane->transfers[i];
        *moved |= start_in_turn(lane, transfer);
        /* A test that fails has run MPI's whole progress engine: once is enough, unless a later
           receive is urgent. */
        if (transfer->state == TRANSFER_IN_FLIGHT && (!one_is_late || transfer->is_urgent)) {
            bool done = transfer->transport->test(lane, transfer);
            one_is_late |= !done;
            *moved |= done;
        }
        all_here &= transfer->state == TRANSFER_DONE || transfer->state == TRANSFER_BORROWED;
    }
    return all_here;
}

static void start_sends(hccl_lane *lane, bool *moved) {
    hccl_transfer *sends = lane->transfers + lane->round->receive_count;
    for (int i = 0; i < lane->round->send_count; i++) {
        if (sends[i].is_urgent && sends[i].state == TRANSFER_IN_FLIGHT &&
            lane->short_of_room_since) {
            *moved |= sends[i].transport->test(lane, &sends[i]);
        }
        *moved |= start_in_turn(lane, &sends[i]);
    }
}

static bool sends_are_done(hccl_lane *lane, bool *moved) {
    hccl_transfer *sends = lane->transfers + lane->round->receive_count;
    for (int i = 0; i < lane->round->send_count; i++) {
        if (sends[i].state == TRANSFER_IN_FLIGHT) {
            *moved |= sends[i].transport->test(lane, &sends[i]);
        }
        if (sends[i].state != TRANSFER_DONE) {
            return false;
        }
    }
    return true;
}

static bool may_use_receives(hccl_lane *lane) {
    const hccl_transfer_header *headers = lane->run->headers;
    if (headers && (headers[0].bytes != headers[1].bytes ||
                    !types_match(headers[0].dtype, headers[1].dtype))) {
        note_fault(lane->comm, HCCL_TRANSFER_MISMATCH);
    } else if (headers && (headers[0].order | headers[1].order) == BOTH_ORDERS) {
        note_fault(lane->comm, HCCL_ORDERS_DIFFER);
    }
    return lane->phase != LANE_CORRUPTED && !lane->comm->status.fault;
}

/* Returns whether the round is over. hccl_mpi/schedule/program.py defines the order. */
static bool advance_round(hccl_lane *lane, bool *moved) {
    const hccl_round *round = lane->round;
    if (lane->phase == LANE_POSTING) {
        post_round(lane);
        start_sends(lane, moved);
        if (!lane->run->was_posted &&
            lane->offset + lane->run->slice_bytes > lane->run->copied_ahead) {
            run_folds(lane, round->first_fold, round->early_count);
        }
        lane->run->was_posted = false;
        lane->phase = LANE_RECEIVING;
        *moved = true;
    } else {
        start_sends(lane, moved);
    }
    if (lane->phase == LANE_RECEIVING && advance_receives(lane, moved) && may_use_receives(lane)) {
        run_folds(lane, round->first_fold + round->early_count, round->fold_count);
        lane->phase = LANE_SENDING;
        for (int i = 0; i < round->receive_count; i++) {
            if (lane->transfers[i].state == TRANSFER_BORROWED) {
                lane->transfers[i].transport->release(lane, &lane->transfers[i]);
            }
        }
    }
    if (lane->phase != LANE_SENDING || is_stopped(lane->comm)) {
        return false;
    }
    bool is_over = sends_are_done(lane, moved);
    if (lane->run->has_offered && copy_own_blocks_ahead(lane)) {
        *moved = true;
        return false;
    }
    return is_over;
}

/* ---- In-place Reduce_scatter ---- */

/* The result is written over this rank's block and then moved to the front. mpi4py's users see
   the rest of the buffer unchanged, so the block is put back, one slice at a time. */

static int64_t own_window(const hccl_lane *lane) {
    int64_t length = block_length(&lane->run->arguments->output, lane->comm->settings.rank);
    return larger(0, smaller(lane->window, length - lane->offset));
}

static void set_own_window_aside(hccl_lane *lane) {
    hccl_view own = block_view(&lane->run->arguments->output, lane->comm->settings.rank);
    int64_t bytes = own_window(lane);
    if (bytes) {
        UNLOCKED_COPY(lane->comm, bytes, hccl_gather(&own, lane->offset, lane->aside, bytes));
    }
}

/* The front holds input of this slice and of earlier ones, so the slices move in order. So do the
   pieces of a slice, because the front may overlap the block. */
static bool move_to_front(hccl_lane *lane) {
    hccl_run *run = lane->run;
    int64_t bytes = own_window(lane);
    if (bytes && run->bytes_in_front != lane->offset) {
        return false;
    }
    hccl_view own = block_view(&run->arguments->output, lane->comm->settings.rank);
    hccl_view front = block_view(&run->arguments->output, 0);
    char piece[16 << 10];
    bool unlocked = begin_unlocked(lane->comm, bytes >= LONG_COPY_BYTES);
    for (int64_t done = 0, step; done < bytes; done += step) {
        step = smaller(sizeof piece, bytes - done);
        hccl_gather(&own, lane->offset + done, piece, step);
        hccl_scatter(&own, lane->offset + done, lane->aside + done, step);
        hccl_scatter(&front, lane->offset + done, piece, step);
    }
    end_unlocked(lane->comm, unlocked);
    run->bytes_in_front += bytes;
    return true;
}

static size_t room_aside(const hccl_run *run) {
    const hccl_blocks *output = &run->arguments->output;
    int own = run->comm->settings.rank;
    if (!run->arguments->moves_to_front || output->device ||
        block_offset(output, own) == block_offset(output, 0)) {
        return 0;
    }
    return aligned(smaller(run->slice_bytes, block_length(output, own)));
}

/* ---- One slice after another ---- */

static void enter_slice(hccl_lane *lane, int64_t offset) {
    hccl_run *run = lane->run;
    lane->offset = offset;
    lane->window = smaller(run->slice_bytes, run->arguments->longest_block - offset);
    lane->piece = piece_of(run, lane->window);
    lane->round = run->rounds;
    lane->phase = LANE_POSTING;
    if (lane->aside) {
        set_own_window_aside(lane);
    }
}

static inline bool advance_rounds(hccl_lane *lane, bool *moved) {
    for (; lane->round < lane->run->rounds + lane->run->plan->round_count; lane->round++) {
        if (!advance_round(lane, moved)) {
            return false;
        }
        lane->phase = LANE_POSTING;
    }
    return true;
}

static bool enter_next_slice(hccl_lane *lane) {
    const hccl_run *run = lane->run;
    int64_t next = lane->offset + run->plan->lanes * run->slice_bytes;
    if (next < run->sliced_bytes) {
        enter_slice(lane, next);
    }
    return next < run->sliced_bytes;
}

/* With a device, a slice waits for its data to come, and the last one for its result to leave. */
static void advance_lane(hccl_lane *lane, bool *moved) {
    hccl_run *run = lane->run;
    if (run->staging && !staging_is_ready(lane)) {
        return;
    }
    if (!lane->has_only_to_store) {
        if (!advance_rounds(lane, moved)) {
            return;
        }
        if (run->has_offered) {
            leave_out_whole_blocks(lane);
        }
        if (run->arguments->signature.op == HCCL_AVERAGE) {
            divide_slice(lane);
        }
        if ((lane->aside && !move_to_front(lane)) || (run->staging && !staging_leave_slice(lane))) {
            return;
        }
        *moved = true;
        if (enter_next_slice(lane) || (lane->has_only_to_store = run->staging)) {
            return;
        }
    }
    *moved = true;
    lane->phase = LANE_DONE;
    run->lanes_left--;
}

bool slices_advance(hccl_run *run) {
    bool moved = false;
    for (int i = 0; i < run->lane_count && !is_stopped(run->comm); i++) {
        bool is_held_back = i && (run->untold_lengths || run->has_offered);
        if (run->lanes[i].phase < LANE_DONE && !is_held_back) {
            advance_lane(&run->lanes[i], &moved);
        }
    }
    return moved;
}

/* ---- The whole run ---- */

static bool open_lanes(hccl_run *run) {
    const hccl_plan *plan = run->plan;
    int64_t longest = run->arguments->longest_block;
    int count = 1;
    while (count < plan->lanes && count * run->slice_bytes < longest) {
        count++;
    }
    run->slot_bytes = aligned(piece_of(run, smaller(run->slice_bytes, longest)));
    size_t headers = is_transfer(run) ? aligned(2 * sizeof *run->headers) : 0;
    size_t sources = aligned((plan->widest_fold + 1) * sizeof(void *));
    size_t moved = may_move_whole(run) ? aligned(plan->message_count * sizeof(int64_t)) : 0;
    size_t transfers = aligned(plan->widest_round * sizeof(hccl_transfer));
    size_t borrowed = aligned(plan->slots * sizeof(char *));
    size_t aside = room_aside(run);
    size_t scratch = plan->slots * run->slot_bytes + aside;
    run->workspace =
        workspace_lease(headers + sources + moved + count * (transfers + borrowed + scratch));
    if (!run->workspace) {
        return false;
    }
    run->scratch_bytes = count * scratch;
    note_scratch(run->comm, run->scratch_bytes);
    char *room = run->workspace->room;
    run->headers = headers ? (hccl_transfer_header *)room : NULL;
    run->sources = (const void **)(room + headers);
    run->moved_whole = moved ? memset(room + headers + sources, 0, moved) : NULL;
    room += headers + sources + moved;
    for (int i = 0; i < count; i++, room += transfers + borrowed + scratch) {
        hccl_lane *lane = &run->lanes[i];
        lane->comm = run->comm;
        lane->run = run;
        lane->number = i;
        lane->has_only_to_store = false;
        lane->blocks[HCCL_INPUT] = &run->input;
        lane->blocks[HCCL_OUTPUT] = &run->output;
        lane->transfers = (hccl_transfer *)room;
        lane->borrowed = (char **)(room + transfers);
        lane->scratch = room + transfers + borrowed;
        lane->aside = aside ? lane->scratch + scratch - aside : NULL;
        memset(lane->transports, 0, sizeof lane->transports);
        lane->short_of_room_since = 0;
        enter_slice(lane, i * run->slice_bytes);
    }
    run->lane_count = run->lanes_left = count;
    return true;
}

static void prepare_reduction(hccl_run *run) {
    const hccl_arguments *arguments = run->arguments;
    int64_t operand = arguments->operand_bytes;
    if (operand > HCCL_ALIGNMENT || (operand & (operand - 1))) {
        run->grain = operand;
        run->slice_bytes = larger(1, run->slice_bytes / operand) * operand;
    }
    hccl_signature signature = arguments->signature;
    hccl_op op = kernel_op_of(signature.op);
    run->kernel = run->output_kernel = hccl_find_kernel(signature.dtype, op);
    if (run->plan->streaming) {
        run->output_kernel = hccl_find_streaming_kernel(signature.dtype, op);
    }
}

void slices_start(hccl_run *run, hccl_comm *comm, const hccl_plan *plan,
                  const hccl_arguments *arguments, hccl_traffic traffic) {
    run->comm = comm;
    run->plan = plan;
    run->arguments = arguments;
    run->input = arguments->input;
    run->output = arguments->output;
    run->untold_lengths = 0;
    run->has_offered = false;
    run->copied_ahead = 0;
    run->sliced_bytes = arguments->longest_block;
    run->allows_spare_room =
        allows_spare_room(arguments->signature.collective) && !arguments->handed_over;
    if (run->allows_spare_room) {
        run->output.lengths = journal_output_lengths(comm);
        for (int i = 0; i < plan->round_count; i++) {
            run->untold_lengths += rounds_of(plan)[i].receive_count;
        }
    }
    run->traffic = traffic;
    run->was_posted = false;
    run->rounds = rounds_of(plan);
    run->messages = messages_of(plan);
    run->folds = folds_of(plan);
    run->places = places_in(plan);
    run->lends_blocks = lends_blocks(run);
    run->workspace = run->input_copy = NULL;
    run->staging = NULL;
    run->slice_bytes = plan->slice_bytes;
    run->grain = HCCL_ALIGNMENT;
    run->lane_count = 0;
    run->bytes_in_front = 0;
    /* In a plan of one round, no one reads the output. */
    run->outgrows_cache =
        plan->streaming || (plan->round_count == 1 && arguments->bytes >= LARGE_OUTPUT_BYTES);
    if (arguments->operand_bytes) {
        prepare_reduction(run);
    }
    if ((arguments->input_meets_output && !(run->input_copy = copy_blocks(comm, &run->input))) ||
        !open_lanes(run)) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
    } else if (run->input.device || run->output.device) {
        staging_start(run);
    }
}

void slices_finish(hccl_run *run) {
    workspace_return(run->workspace);
    free(run->input_copy);
    if (run->staging) {
        staging_finish(run);
    }
}

void slices_abandon(hccl_run *run) {
    for (hccl_lane *lane = run->lanes; lane < run->lanes + run->lane_count; lane++) {
        if (is_in_round(lane)) {
            FOR_EACH_TRANSPORT(abandon, lane);
        }
    }
    workspace_retain(run->comm, run->workspace);
    workspace_retain(run->comm, run->input_copy);
    if (run->staging) {
        staging_abandon(run);
    }
}
