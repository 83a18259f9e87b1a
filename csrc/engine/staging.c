#include "engine/staging.h"

#include <stdlib.h>

#include "device/copier.h"
#include "device/pinned.h"
#include "state/lock.h"

/* A window holds one slice of all blocks of a buffer. A lane's windows take turns. */
enum { MOST_WINDOWS = 2 };

/* What the plan does with a block. */
typedef struct {
    int number; /* As the plan has it. The one block of a buffer may have any. */
    bool is_fetched, is_stored;
} block_use;

typedef struct {
    hccl_device *device; /* NULL if the buffer is not staged. */
    int block_count;
    block_use *uses;
    int64_t *offsets; /* Of the blocks in a window. */
    int64_t start;    /* Of its window, among a turn's. */
    device_event *events[HCCL_MAX_LANES][MOST_WINDOWS];
} staged_buffer;

typedef struct {
    int turn;
    bool is_ready;
    hccl_blocks blocks[2];
} staged_lane;

typedef struct hccl_staging {
    /* By HCCL_INPUT and HCCL_OUTPUT. In place, the first stands for both. */
    staged_buffer buffers[2], *of_space[2];
    int window_count;
    int64_t turn_bytes;
    pinned_memory *pinned;
    staged_lane lanes[HCCL_MAX_LANES];
} hccl_staging;

static const hccl_blocks *blocks_in(const hccl_run *run, int space) {
    return space == HCCL_INPUT ? &run->input : &run->output;
}

/* ---- Which blocks travel ---- */

/* A block is fetched if the plan first reads it. A user's operator may also write just a part. */
static void note_use(const hccl_run *run, const hccl_place *place, bool writes) {
    staged_buffer *buffer =
        place->space <= HCCL_OUTPUT ? run->staging->of_space[place->space] : NULL;
    if (buffer && buffer->device) {
        block_use *use = &buffer->uses[buffer->block_count > 1 ? place->block : 0];
        use->number = place->block;
        use->is_fetched |=
            (!writes && !use->is_stored) || run->arguments->signature.collective == HCCL_OPERATOR;
        use->is_stored |= writes;
    }
}

static void note_messages(const hccl_run *run, int first, int count, bool writes) {
    for (const hccl_message *message = run->messages + first; count--; message++) {
        for (int i = 0; i < message->place_count; i++) {
            note_use(run, run->places + message->first_place + i, writes);
        }
    }
}

static void note_folds(const hccl_run *run, int first, int count) {
    for (const hccl_fold *fold = run->folds + first; count--; fold++) {
        for (int i = fold->source_count; i >= 0; i--) {
            note_use(run, run->places + fold->first_place + i, i == 0);
        }
    }
}

static void note_uses(const hccl_run *run) {
    for (const hccl_round *it = run->rounds; it < run->rounds + run->plan->round_count; it++) {
        note_messages(run, it->first_message + it->receive_count, it->send_count, false);
        note_folds(run, it->first_fold, it->early_count);
        note_messages(run, it->first_message, it->receive_count, true);
        note_folds(run, it->first_fold + it->early_count, it->fold_count);
    }
}

/* ---- Copies ---- */

static char *window_of(const hccl_lane *lane, const staged_buffer *buffer, int turn) {
    const hccl_staging *staging = lane->run->staging;
    int64_t turns_before = lane->number * staging->window_count + turn;
    return staging->pinned->start + turns_before * staging->turn_bytes + buffer->start;
}

static int64_t bytes_in_slice(const hccl_run *run, int space, int block, int64_t offset) {
    int64_t rest = block_length(blocks_in(run, space), block) - offset;
    return larger(0, smaller(rest, run->slice_bytes));
}

/* An in-place Reduce_scatter's result goes to the front, and its own block stays as it was. */
static bool copy_window(const hccl_lane *lane, int space, copy_direction direction, int turn,
                        int64_t offset) {
    const hccl_run *run = lane->run;
    const staged_buffer *buffer = run->staging->of_space[space];
    bool goes_to_front = direction == TO_DEVICE && run->arguments->moves_to_front;
    device_copier copier = begin_copies(buffer->device, direction);
    for (int i = 0; buffer->device && i < buffer->block_count; i++) {
        const block_use *use = &buffer->uses[i];
        if (direction == TO_HOST ? use->is_fetched : use->is_stored) {
            hccl_view view = block_view(blocks_in(run, space), goes_to_front ? 0 : use->number);
            add_copy(&copier, &view, offset, window_of(lane, buffer, turn) + buffer->offsets[i],
                     bytes_in_slice(run, space, use->number, offset));
        }
    }
    return start_copies(&copier);
}

/* The turn's events then also stand for the results that have left its windows before. */
static bool fetch(const hccl_lane *lane, int turn, int64_t offset) {
    for (int space = HCCL_INPUT; space <= HCCL_OUTPUT; space++) {
        const staged_buffer *buffer = &lane->run->staging->buffers[space];
        if (buffer->device &&
            !(copy_window(lane, space, TO_HOST, turn, offset) &&
              record_copies(buffer->device, buffer->events[lane->number][turn]))) {
            return false;
        }
    }
    return true;
}

static int64_t slices_later(const hccl_lane *lane, int count) {
    return lane->offset + count * lane->run->plan->lanes * lane->run->slice_bytes;
}

/* ---- Lanes ---- */

static void point_at_windows(hccl_lane *lane) {
    const hccl_run *run = lane->run;
    staged_lane *staged = &run->staging->lanes[lane->number];
    for (int space = HCCL_INPUT; space <= HCCL_OUTPUT; space++) {
        const staged_buffer *buffer = run->staging->of_space[space];
        const hccl_blocks *real = blocks_in(run, space);
        if (buffer->device) {
            staged->blocks[space] = (hccl_blocks){
                .base = (char *)((uintptr_t)window_of(lane, buffer, staged->turn) - lane->offset),
                .length = real->length,
                .offsets = real->count > 1 ? buffer->offsets : NULL,
                .lengths = real->lengths,
                .count = real->count};
            lane->blocks[space] = &staged->blocks[space];
        }
    }
}

bool staging_is_ready(hccl_lane *lane) {
    hccl_staging *staging = lane->run->staging;
    staged_lane *staged = &staging->lanes[lane->number];
    if (staged->is_ready) {
        return true;
    }
    bool has_happened = true;
    for (staged_buffer *it = staging->buffers; it < staging->buffers + 2 && has_happened; it++) {
        if (it->device && !device_driver->query(it->device, it->events[lane->number][staged->turn],
                                                &has_happened)) {
            note_device_fault(lane->comm);
            return false;
        }
    }
    if (has_happened) {
        point_at_windows(lane);
    }
    return staged->is_ready = has_happened;
}

/* The front holds input of this slice and of earlier ones, which must all have been fetched. */
static bool may_move_to_front(hccl_lane *lane) {
    hccl_run *run = lane->run;
    int64_t bytes = bytes_in_slice(run, HCCL_OUTPUT, lane->comm->settings.rank, lane->offset);
    if (bytes && run->bytes_in_front != lane->offset) {
        return false;
    }
    run->bytes_in_front += bytes;
    return true;
}

bool staging_leave_slice(hccl_lane *lane) {
    hccl_run *run = lane->run;
    staged_lane *staged = &run->staging->lanes[lane->number];
    int windows = run->staging->window_count;
    if (run->arguments->moves_to_front && !may_move_to_front(lane)) {
        return false;
    }
    bool succeeded;
    UNLOCKED(lane->comm,
             succeeded = copy_window(lane, HCCL_OUTPUT, TO_DEVICE, staged->turn, lane->offset) &&
                         fetch(lane, staged->turn, slices_later(lane, windows)));
    if (!succeeded) {
        note_device_fault(lane->comm);
    }
    if (slices_later(lane, 1) < run->arguments->longest_block) {
        staged->turn = (staged->turn + 1) % windows;
    }
    staged->is_ready = false;
    return succeeded;
}

/* ---- The whole run ---- */

static bool are_one_buffer(const hccl_blocks *one, const hccl_blocks *other) {
    return one->base == other->base && one->offset == other->offset && one->count == other->count &&
           one->stride == other->stride && one->length == other->length &&
           one->offsets == other->offsets && one->layout == other->layout &&
           one->array == other->array;
}

static hccl_staging *new_staging(const hccl_run *run) {
    int counts[] = {run->input.count, run->output.count};
    hccl_staging *staging = calloc(1, sizeof *staging + (counts[0] + counts[1]) *
                                                            (sizeof(int64_t) + sizeof(block_use)));
    if (!staging) {
        return NULL;
    }
    char *room = (char *)(staging + 1);
    bool in_place = are_one_buffer(&run->input, &run->output);
    for (int space = HCCL_INPUT; space <= (in_place ? HCCL_INPUT : HCCL_OUTPUT); space++) {
        staged_buffer *buffer = &staging->buffers[space];
        buffer->device = blocks_in(run, space)->device;
        buffer->block_count = counts[space];
        buffer->offsets = (int64_t *)room;
        buffer->uses = (block_use *)(buffer->offsets + counts[space]);
        room = (char *)(buffer->uses + counts[space]);
    }
    staging->of_space[HCCL_INPUT] = &staging->buffers[HCCL_INPUT];
    staging->of_space[HCCL_OUTPUT] = &staging->buffers[in_place ? HCCL_INPUT : HCCL_OUTPUT];
    return staging;
}

/* A lane has a second window only if it has a second slice, and `buffer_size` allows it. */
static void lay_out_windows(const hccl_run *run) {
    hccl_staging *staging = run->staging;
    for (int space = HCCL_INPUT; space <= HCCL_OUTPUT; space++) {
        staged_buffer *buffer = &staging->buffers[space];
        int64_t bytes = 0;
        for (int i = 0; buffer->device && i < buffer->block_count; i++) {
            const block_use *use = &buffer->uses[i];
            buffer->offsets[i] = bytes;
            if (use->is_fetched || use->is_stored) {
                bytes += bytes_in_slice(run, space, use->number, 0);
            }
        }
        buffer->start = staging->turn_bytes;
        staging->turn_bytes += aligned(bytes);
    }
    bool has_room =
        MOST_WINDOWS * run->lane_count * staging->turn_bytes <= run->comm->settings.buffer_size;
    bool has_more = slices_later(run->lanes, 1) < run->arguments->longest_block;
    staging->window_count = has_room && has_more ? MOST_WINDOWS : 1;
}

static bool open_window(const hccl_lane *lane, int turn) {
    for (int space = HCCL_INPUT; space <= HCCL_OUTPUT; space++) {
        staged_buffer *buffer = &lane->run->staging->buffers[space];
        if (buffer->device && !(buffer->events[lane->number][turn] = lease_event(buffer->device))) {
            return false;
        }
    }
    return fetch(lane, turn, slices_later(lane, turn));
}

static bool open_windows(const hccl_run *run) {
    hccl_staging *staging = run->staging;
    int count = staging->window_count * run->lane_count;
    staging->pinned =
        lease_pinned(run->input.device ?: run->output.device, count * staging->turn_bytes);
    bool succeeded = staging->pinned;
    for (int i = 0; i < count && succeeded; i++) {
        succeeded = open_window(&run->lanes[i % run->lane_count], i / run->lane_count);
    }
    return succeeded;
}

void staging_start(hccl_run *run) {
    if (!(run->staging = new_staging(run))) {
        note_fault(run->comm, HCCL_OUT_OF_MEMORY);
        return;
    }
    note_uses(run);
    lay_out_windows(run);
    bool succeeded;
    UNLOCKED(run->comm, succeeded = open_windows(run));
    if (!succeeded) {
        note_device_fault(run->comm);
    }
}

static void free_staging(hccl_staging *staging) {
    for (staged_buffer *it = staging->buffers; it < staging->buffers + 2; it++) {
        for (int i = 0; i < HCCL_MAX_LANES * MOST_WINDOWS; i++) {
            return_event(it->device, it->events[i / MOST_WINDOWS][i % MOST_WINDOWS]);
        }
    }
    free(staging);
}

void staging_finish(hccl_run *run) {
    return_pinned(run->staging->pinned);
    free_staging(run->staging);
}

/* No copy may reach the program's buffers once its call has failed. MPI may still use ours. */
void staging_abandon(hccl_run *run) {
    hccl_staging *staging = run->staging;
    for (staged_buffer *it = staging->buffers; it < staging->buffers + 2; it++) {
        if (it->device) {
            await_copies(it->device);
        }
    }
    if (staging->pinned) {
        staging->pinned->next = run->comm->retained_pinned;
        run->comm->retained_pinned = staging->pinned;
    }
    free_staging(staging);
}
