#include "slice_loop.h"

#include <stdlib.h>

#include "chunks.h"
#include "journal.h"
#include "link_p2p.h"
#include "link_shm.h"
#include "mpi_calls.h"

/* ---- One round ---- */

static void measure(hccl_lane *lane, hccl_transfer *transfer, const hccl_message *message) {
    *transfer = (hccl_transfer){.message = message, .contiguous = true};
    for (int i = 0; i < message->place_count; i++) {
        const hccl_place *place = places_of(lane, transfer) + i;
        if (place->space == HCCL_LENT) {
            lane->lent[place->slot] = lane->scratch + place->slot * lane->comm->run.slot_bytes;
        }
        hccl_span chunk = locate(lane, place);
        if (!transfer->data.bytes) {
            transfer->data.address = chunk.address;
        } else if (chunk.bytes && chunk.address != transfer->data.address + transfer->data.bytes) {
            transfer->contiguous = false;
        }
        transfer->data.bytes += chunk.bytes;
    }
}

static void post_round(hccl_lane *lane) {
    const hccl_round *round = lane->round;
    const hccl_message *messages = lane->comm->run.messages + round->first_message;
    lane->staging_bytes = 0;
    for (int i = 0; i < round->receive_count + round->send_count; i++) {
        hccl_transfer *transfer = &lane->transfers[i];
        measure(lane, transfer, &messages[i]);
        /* The first slice sends empty messages too: they carry the call's hash. */
        if (!transfer->data.bytes && lane->offset) {
            continue;
        }
        bool shared = shm_reaches(lane->comm, messages[i].peer);
        if (i < round->receive_count) {
            shared ? shm_post_receive(lane, transfer) : p2p_receive(lane, transfer);
        } else {
            shared ? shm_post_send(lane, transfer) : p2p_send(lane, transfer);
        }
    }
}

static void run_folds(hccl_lane *lane, int first, int count) {
    hccl_run *run = &lane->comm->run;
    for (const hccl_fold *fold = run->folds + first; count--; fold++) {
        const hccl_place *result = run->places + fold->first_place;
        hccl_span target = locate(lane, result);
        if (!target.bytes) {
            continue;
        }
        for (int i = 0; i < fold->source_count; i++) {
            run->sources[i] = locate(lane, result + 1 + i).address;
        }
        if (fold->source_count == 1) {
            copy_to(lane, result, target, run->sources[0]);
        } else if (!shm_fold_for_lending(lane, target, fold->source_count)) {
            hccl_kernel kernel = result->space == HCCL_OUTPUT ? run->output_kernel : run->kernel;
            kernel(target.address, run->sources, fold->source_count,
                   target.bytes >> run->element_shift);
            if (run->plan->streaming) {
                hccl_stream_fence();
            }
        }
    }
}

/* Returns whether every receive has arrived. */
static bool advance_receives(hccl_lane *lane, bool *moved) {
    bool all_here = true, mpi_is_busy = false;
    for (int i = 0; i < lane->round->receive_count; i++) {
        hccl_transfer *transfer = &lane->transfers[i];
        if (transfer->state == TRANSFER_UNANNOUNCED) {
            *moved |= shm_advance_receive(lane, transfer);
        }
        /* A test that fails has run MPI's whole progress engine: once is enough. */
        if (transfer->state == TRANSFER_IN_MPI && !mpi_is_busy) {
            mpi_is_busy = !p2p_test(lane, transfer, true);
            *moved |= !mpi_is_busy;
        }
        all_here &= transfer->state == TRANSFER_DONE || transfer->state == TRANSFER_ON_LOAN;
    }
    return all_here;
}

static void announce_sends(hccl_lane *lane, bool *moved) {
    hccl_transfer *sends = lane->transfers + lane->round->receive_count;
    for (int i = 0; i < lane->round->send_count; i++) {
        if (sends[i].state == TRANSFER_UNANNOUNCED) {
            *moved |= shm_advance_send(lane, &sends[i]);
        }
    }
}

static bool sends_are_done(hccl_lane *lane, bool *moved) {
    hccl_transfer *sends = lane->transfers + lane->round->receive_count;
    for (int i = 0; i < lane->round->send_count; i++) {
        if (sends[i].state == TRANSFER_IN_MPI) {
            *moved |= p2p_test(lane, &sends[i], false);
        } else if (sends[i].state == TRANSFER_ON_LOAN) {
            *moved |= shm_advance_send(lane, &sends[i]);
        }
        if (sends[i].state != TRANSFER_DONE) {
            return false;
        }
    }
    return true;
}

/* Returns whether the round is over. hccl_mpi/schedule/program.py defines the order. */
static bool advance_round(hccl_lane *lane, bool *moved) {
    const hccl_round *round = lane->round;
    if (lane->phase == LANE_POSTING) {
        post_round(lane);
        announce_sends(lane, moved);
        run_folds(lane, round->first_fold, round->early_count);
        lane->phase = LANE_RECEIVING;
        *moved = true;
    } else {
        announce_sends(lane, moved);
    }
    if (lane->phase == LANE_RECEIVING && advance_receives(lane, moved) &&
        lane->phase != LANE_SPOILED && !lane->comm->status.fault) {
        run_folds(lane, round->first_fold + round->early_count, round->fold_count);
        lane->phase = LANE_SENDING;
        for (int i = 0; i < round->receive_count; i++) {
            if (lane->transfers[i].state == TRANSFER_ON_LOAN) {
                shm_give_back(lane, &lane->transfers[i]);
            }
        }
    }
    return lane->phase == LANE_SENDING && sends_are_done(lane, moved);
}

/* ---- In-place Reduce_scatter ---- */

/* The result is written over this rank's block and then moved to the front. mpi4py's users see
   the rest of the buffer unchanged, so the block is put back, one slice at a time. */

static hccl_span own_window(const hccl_lane *lane) {
    const hccl_blocks *output = &lane->comm->run.arguments->output;
    int own = lane->comm->settings.rank;
    int64_t bytes = smaller(lane->window, block_length(output, own) - lane->offset);
    return bytes > 0 ? (hccl_span){block_address(output, own) + lane->offset, bytes}
                     : (hccl_span){0};
}

static void set_own_window_aside(hccl_lane *lane) {
    hccl_span own = own_window(lane);
    if (own.bytes) {
        memcpy(lane->aside, own.address, own.bytes);
    }
}

/* The front holds input of this slice and of earlier ones, so the slices move in order. */
static bool move_to_front(hccl_lane *lane) {
    hccl_run *run = &lane->comm->run;
    hccl_span own = own_window(lane);
    if (!own.bytes) {
        return true;
    }
    if (run->bytes_in_front != lane->offset) {
        return false;
    }
    char *front = run->arguments->output.base + lane->offset;
    size_t overlap = larger(0, front + own.bytes - own.address);
    memmove(front, own.address, own.bytes);
    memcpy(own.address + overlap, lane->aside + overlap, own.bytes - overlap);
    run->bytes_in_front += own.bytes;
    return true;
}

static size_t room_aside(const hccl_comm *comm) {
    const hccl_blocks *output = &comm->run.arguments->output;
    int own = comm->settings.rank;
    if (!comm->run.arguments->moves_to_front || block_address(output, own) == output->base) {
        return 0;
    }
    return aligned(smaller(comm->run.plan->slice_bytes, block_length(output, own)));
}

/* ---- One slice after another ---- */

static void enter_slice(hccl_lane *lane, int64_t offset) {
    hccl_run *run = &lane->comm->run;
    lane->offset = offset;
    lane->window = smaller(run->plan->slice_bytes, run->arguments->longest_block - offset);
    lane->piece = piece_of(lane->window, run->plan->parts);
    lane->round = run->rounds;
    lane->phase = LANE_POSTING;
    if (lane->aside) {
        set_own_window_aside(lane);
    }
}

static void advance_lane(hccl_lane *lane, bool *moved) {
    hccl_run *run = &lane->comm->run;
    for (; lane->round < run->rounds + run->plan->round_count; lane->round++) {
        if (!advance_round(lane, moved)) {
            return;
        }
        lane->phase = LANE_POSTING;
    }
    if (lane->aside && !move_to_front(lane)) {
        return;
    }
    *moved = true;
    int64_t next = lane->offset + run->plan->lanes * run->plan->slice_bytes;
    if (next < run->arguments->longest_block) {
        enter_slice(lane, next);
    } else {
        lane->phase = LANE_DONE;
        run->lanes_left--;
    }
}

bool slices_advance(hccl_comm *comm) {
    bool moved = false;
    for (int i = 0; i < comm->run.lane_count && !comm->status.fault; i++) {
        if (comm->run.lanes[i].phase < LANE_DONE) {
            advance_lane(&comm->run.lanes[i], &moved);
        }
    }
    return moved;
}

/* ---- The whole call ---- */

static char *reserve_workspace(hccl_comm *comm, size_t bytes) {
    if (comm->workspace.bytes < bytes) {
        free(comm->workspace.address);
        char *address = aligned_alloc(HCCL_ALIGNMENT, bytes);
        comm->workspace = (hccl_span){address, address ? bytes : 0};
    }
    return comm->workspace.address;
}

static bool open_lanes(hccl_comm *comm) {
    hccl_run *run = &comm->run;
    const hccl_plan *plan = run->plan;
    int64_t longest = run->arguments->longest_block;
    int count = 1;
    while (count < plan->lanes && count * plan->slice_bytes < longest) {
        count++;
    }
    run->slot_bytes = aligned(piece_of(smaller(plan->slice_bytes, longest), plan->parts));
    size_t sources = aligned((plan->widest_fold + 1) * sizeof(void *));
    size_t transfers = aligned(plan->widest_round * sizeof(hccl_transfer));
    size_t lent = aligned(plan->slots * sizeof(char *));
    size_t aside = room_aside(comm);
    size_t scratch = plan->slots * run->slot_bytes + aside;
    char *room = reserve_workspace(comm, sources + count * (transfers + lent + scratch));
    if (!room) {
        return false;
    }
    comm->status.scratch_bytes = larger(comm->status.scratch_bytes, count * scratch);
    run->sources = (const void **)room;
    room += sources;
    for (int i = 0; i < count; i++, room += transfers + lent + scratch) {
        hccl_lane *lane = &run->lanes[i];
        lane->comm = comm;
        lane->number = i;
        lane->transfers = (hccl_transfer *)room;
        lane->lent = (char **)(room + transfers);
        lane->scratch = room + transfers + lent;
        lane->aside = aside ? lane->scratch + scratch - aside : NULL;
        enter_slice(lane, i * plan->slice_bytes);
    }
    run->lane_count = run->lanes_left = count;
    return true;
}

static void choose_kernels(hccl_run *run, hccl_dtype dtype, hccl_op op) {
    static const uint8_t element_shifts[HCCL_DTYPE_COUNT] = {
        [HCCL_INT16] = 1, [HCCL_UINT16] = 1, [HCCL_FLOAT16] = 1,   [HCCL_BFLOAT16] = 1,
        [HCCL_INT32] = 2, [HCCL_UINT32] = 2, [HCCL_FLOAT32] = 2,   [HCCL_FLOAT64] = 3,
        [HCCL_INT64] = 3, [HCCL_UINT64] = 3, [HCCL_COMPLEX64] = 3, [HCCL_COMPLEX128] = 4,
    };
    run->element_shift = element_shifts[dtype];
    run->kernel = hccl_find_kernel(dtype, op);
    run->output_kernel = run->plan->streaming ? hccl_find_streaming_kernel(dtype, op) : run->kernel;
}

void slices_start(hccl_comm *comm, const hccl_call *call) {
    hccl_run *run = &comm->run;
    const hccl_arguments *arguments = &call->arguments;
    run->call = call;
    run->plan = call->plan;
    run->arguments = arguments;
    run->rounds = (const hccl_round *)(run->plan + 1);
    run->messages = (const hccl_message *)(run->rounds + run->plan->round_count);
    run->folds = (const hccl_fold *)(run->messages + run->plan->message_count);
    run->places = (const hccl_place *)(run->folds + run->plan->fold_count);
    run->lane_count = 0;
    run->bytes_in_front = 0;
    if (arguments->signature.op < HCCL_OP_COUNT && arguments->signature.dtype < HCCL_DTYPE_COUNT) {
        choose_kernels(run, arguments->signature.dtype, arguments->signature.op);
    }
    for (int i = 0; i < arguments->pack_count; i++) {
        mpi_succeeded(comm, mpi_pack(&arguments->packs[i], comm->settings.data));
    }
    if (!journal_enter(comm, arguments) || !open_lanes(comm)) {
        note_fault(comm, HCCL_OUT_OF_MEMORY);
    }
}

void slices_finish(hccl_comm *comm) {
    const hccl_arguments *arguments = comm->run.arguments;
    for (int i = 0; i < arguments->unpack_count; i++) {
        mpi_succeeded(comm, mpi_unpack(&arguments->unpacks[i], comm->settings.data));
    }
}
