#include "engine/folds.h"

#include <stdlib.h>

#include "state/chunks.h"
#include "state/lock.h"
#include "transport/shm/regions.h"

/* Operands with gaps are gathered in pieces that stay in the first-level cache. */
enum { GATHERED_BYTES = 16 << 10 };

static void copy_between(const hccl_run *run, const hccl_view *to, int64_t to_position,
                         const hccl_view *from, int64_t from_position, size_t bytes) {
    (run->outgrows_cache ? hccl_copy_long_runs_to_memory : hccl_copy_between)(to, to_position, from,
                                                                              from_position, bytes);
}

static void copy_chunk(hccl_lane *lane, const hccl_place *result, hccl_chunk target) {
    hccl_chunk source = locate(lane, result + 1);
    if (source.address) {
        copy_to(lane, result, target, source.address);
    } else {
        hccl_view to = chunk_view(lane, result, target),
                  from = chunk_view(lane, result + 1, source);
        copy_between(lane->run, &to, target.position, &from, source.position, target.bytes);
    }
}

bool copy_own_blocks_ahead(hccl_lane *lane) {
    hccl_run *run = lane->run;
    int64_t start = larger(run->copied_ahead, lane->window), longest = 0;
    for (int i = 0; i < lane->round->early_count; i++) {
        const hccl_place *result = run->places + run->folds[i].first_place;
        int64_t bytes = smaller(LONGEST_STEP, block_length(&run->output, result->block) - start);
        if (bytes > 0) {
            hccl_view to = block_view(&run->output, result->block),
                      from = block_view(&run->input, result[1].block);
            UNLOCKED(lane->comm, copy_between(run, &to, start, &from, start, bytes));
            longest = larger(longest, bytes);
        }
    }
    run->copied_ahead = start + longest;
    return longest;
}

/* `gathered` is how many of the sources have gaps. */
static void reduce_with_gaps(hccl_lane *lane, const hccl_fold *fold, hccl_chunk target,
                             int gathered) {
    hccl_run *run = lane->run;
    const hccl_place *result = run->places + fold->first_place;
    size_t operand = run->arguments->operand_bytes;
    size_t step = larger(1, GATHERED_BYTES / larger(1, gathered) / operand) * operand;
    char room[larger(1, gathered) * step];
    for (size_t done = 0; done < target.bytes; done += step) {
        size_t bytes = smaller(step, target.bytes - done);
        char *next = room;
        for (int i = 0; i < fold->source_count; i++) {
            hccl_chunk source = locate(lane, result + 1 + i);
            if (source.address) {
                run->sources[i] = source.address + done;
            } else {
                hccl_view view = chunk_view(lane, result + 1 + i, source);
                hccl_gather(&view, source.position + done, next, bytes);
                run->sources[i] = next;
                next += step;
            }
        }
        run->kernel(target.address ? target.address + done : room, run->sources,
                    fold->source_count, bytes / operand);
        if (!target.address) {
            copy_to(lane, result, (hccl_chunk){NULL, bytes, target.position + done}, room);
        }
    }
}

/* Whether local peers will read the result where it lies. */
static bool will_be_read_in_place(const hccl_lane *lane, hccl_chunk target) {
    const hccl_run *run = lane->run;
    int region;
    return target.bytes >= SMALLEST_ZERO_COPY && run->plan->link != HCCL_P2P &&
           !run->plan->streaming && lane->round + 1 < run->rounds + run->plan->round_count &&
           find_region(lane->comm, target.address, target.bytes, &region);
}

/* Its stores are chosen as those of staging are. */
static void reduce_for_another_core(const hccl_run *run, hccl_chunk target, int source_count) {
    static _Thread_local copy_chooser chooser = {.best = COPY_BY_VECTORS};
    hccl_signature signature = run->arguments->signature;
    copy_kind stores = choose_stores(&chooser);
    hccl_kernel kernel = stores == COPY_STREAMING
                             ? hccl_find_streaming_kernel(signature.dtype, kernel_op_of(signature.op))
                             : run->kernel;
    int64_t began = now_ns();
    kernel(target.address, run->sources, source_count,
           target.bytes / run->arguments->operand_bytes);
    hccl_stream_fence();
    learn_from_stores(&chooser, stores, began, target.bytes);
}

static void reduce_by_kernel(hccl_lane *lane, const hccl_fold *fold, hccl_chunk target,
                             bool is_for_another_core) {
    hccl_run *run = lane->run;
    const hccl_place *result = run->places + fold->first_place;
    int gathered = 0;
    for (int i = 0; i < fold->source_count; i++) {
        run->sources[i] = locate(lane, result + 1 + i).address;
        gathered += !run->sources[i];
    }
    if (gathered || !target.address) {
        reduce_with_gaps(lane, fold, target, gathered);
    } else if (is_for_another_core) {
        reduce_for_another_core(run, target, fold->source_count);
    } else {
        hccl_kernel kernel = result->space == HCCL_OUTPUT ? run->output_kernel : run->kernel;
        kernel(target.address, run->sources, fold->source_count,
               target.bytes / run->arguments->operand_bytes);
        if (run->plan->streaming) {
            hccl_stream_fence();
        }
    }
}

void divide_slice(hccl_lane *lane) {
    const hccl_comm_settings *settings = &lane->comm->settings;
    const hccl_blocks *output = lane->blocks[HCCL_OUTPUT];
    hccl_signature signature = lane->run->arguments->signature;
    int64_t bytes = smaller(lane->window, block_length(output, settings->rank) - lane->offset);
    if (bytes > 0 && (signature.collective != HCCL_REDUCE || signature.root == settings->rank)) {
        char *sums = output->base + block_offset(output, settings->rank) + lane->offset;
        UNLOCKED_COPY(lane->comm, bytes,
                      hccl_find_divider(signature.dtype)(sums, bytes, settings->size));
    }
}

/* ---- Users' ops ---- */

/* Makes room for two operands of `count` instances as their datatype lays them out. */
static char *make_operands(const hccl_datatype *type, int64_t count, hccl_view operands[2]) {
    int64_t last = (count - 1) * type->extent, whole = count * type->extent;
    int64_t start = type->true_start + smaller(0, last), end = type->true_end + larger(0, last);
    if (start < whole) { /* mpi4py shows the op all of this, gaps and all. */
        start = smaller(start, 0);
        end = larger(end, whole);
    }
    start &= -HCCL_ALIGNMENT;
    size_t bytes = aligned(end - start);
    bool is_dense = type->one_run && type->extent == type->size && !type->true_start;
    char *memory = is_dense ? malloc(2 * bytes) : calloc(2, bytes);
    for (int i = 0; i < 2; i++) {
        operands[i] = (hccl_view){.base = (char *)((uintptr_t)memory + i * bytes - start),
                                  .layout = is_dense ? NULL : type->layout};
    }
    return memory;
}

/* An op writes its result over its right operand, so the two take turns. The op gets copies,
   because a source may lie in a local peer's memory, where it could not write. */
static bool apply_user_op(hccl_lane *lane, const hccl_fold *fold, hccl_chunk target,
                          const hccl_view operands[2]) {
    const hccl_arguments *arguments = lane->run->arguments;
    const hccl_datatype *type = arguments->user_datatype;
    const hccl_place *result = lane->run->places + fold->first_place;
    hccl_view output = chunk_view(lane, result, target), left = {0};
    bool ends_in_target = target.address && !operands->layout;
    for (int i = 0; i < fold->source_count; i++) {
        hccl_chunk source = locate(lane, result + 1 + i);
        hccl_view from = chunk_view(lane, result + 1 + i, source), right = operands[i % 2];
        if (ends_in_target && i == fold->source_count - 1) {
            right.base = target.address;
        }
        if (!source.address || right.base != source.address) {
            hccl_copy_between(&right, 0, &from, source.position, target.bytes);
        }
        if (i && !arguments->apply_user_op(arguments->user_op, left.base, right.base,
                                           target.bytes / type->size, type)) {
            return false;
        }
        left = right;
    }
    if (!ends_in_target) {
        hccl_copy_between(&output, target.position, &left, 0, target.bytes);
    }
    return true;
}

/* The op gets the chunk in one piece, since the plan may have promised it a whole block. */
static void reduce_by_user_op(hccl_lane *lane, const hccl_fold *fold, hccl_chunk target) {
    const hccl_datatype *type = lane->run->arguments->user_datatype;
    hccl_view operands[2];
    char *memory = make_operands(type, target.bytes / type->size, operands);
    if (!memory) {
        note_fault(lane->comm, HCCL_OUT_OF_MEMORY);
        return;
    }
    bool applied;
    lane->comm->in_user_op = true;
    UNLOCKED(lane->comm, applied = apply_user_op(lane, fold, target, operands));
    lane->comm->in_user_op = false;
    if (!applied) {
        note_fault(lane->comm, HCCL_OP_FAILED);
    }
    free(memory);
}

void run_folds(hccl_lane *lane, int first, int count) {
    hccl_run *run = lane->run;
    for (const hccl_fold *fold = run->folds + first; count--; fold++) {
        const hccl_place *result = run->places + fold->first_place;
        hccl_chunk target = locate(lane, result);
        if (!target.bytes) {
            continue;
        }
        if (fold->source_count == 1) {
            UNLOCKED_COPY(lane->comm, target.bytes, copy_chunk(lane, result, target));
        } else if (!run->arguments->user_op) {
            bool is_for_another_core = will_be_read_in_place(lane, target);
            UNLOCKED_COPY(lane->comm, target.bytes * fold->source_count,
                          reduce_by_kernel(lane, fold, target, is_for_another_core));
        } else if (!is_stopped(lane->comm)) {
            reduce_by_user_op(lane, fold, target);
        }
    }
}
