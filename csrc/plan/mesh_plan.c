#include "plan/mesh_plan.h"

#include <string.h>

#include "kernels/common.h"

enum { MOST = HCCL_MOST_MESH_RANKS, MOST_ROUNDS = 2 };

typedef struct {
    hccl_plan head;
    hccl_round rounds[MOST_ROUNDS];
    hccl_message messages[2 * MOST];
    hccl_fold folds[MOST];
    hccl_place places[4 * MOST];
    int place_count, rank, size;
} draft;
_Static_assert(sizeof(draft) <= HCCL_LONGEST_MESH_PLAN, "callers have room for any plan");

/* ---- Who sends what to whom ---- */

typedef enum { ALL_TO_ALL, FROM_ROOT, TO_ROOT, TO_SELF_AND_LATER, TO_LATER } reach;
typedef enum { ONLY_BLOCK, SENDERS_BLOCK, RECEIVERS_BLOCK } block_choice;

typedef struct {
    reach reach;
    block_choice input, output;
    bool reduces;
} traffic;

static const traffic TRAFFIC[] = {
    [HCCL_ALLREDUCE] = {ALL_TO_ALL, .reduces = true},
    [HCCL_REDUCE] = {TO_ROOT, .reduces = true},
    [HCCL_BCAST] = {.reach = FROM_ROOT},
    [HCCL_SCATTER ... HCCL_SCATTERV] = {FROM_ROOT, RECEIVERS_BLOCK, RECEIVERS_BLOCK, false},
    [HCCL_GATHER ... HCCL_GATHERV] = {TO_ROOT, SENDERS_BLOCK, SENDERS_BLOCK, false},
    [HCCL_ALLGATHER ... HCCL_ALLGATHERV] = {ALL_TO_ALL, SENDERS_BLOCK, SENDERS_BLOCK, false},
    [HCCL_REDUCE_SCATTER_BLOCK ... HCCL_REDUCE_SCATTER] = {ALL_TO_ALL, RECEIVERS_BLOCK,
                                                          RECEIVERS_BLOCK, true},
    [HCCL_ALLTOALL ... HCCL_ALLTOALLV] = {ALL_TO_ALL, RECEIVERS_BLOCK, SENDERS_BLOCK, false},
    [HCCL_SCAN] = {TO_SELF_AND_LATER, .reduces = true},
    [HCCL_EXSCAN] = {TO_LATER, .reduces = true},
    [HCCL_BARRIER] = {.reach = ALL_TO_ALL},
};

static bool reaches(reach reach, int root, int from, int to) {
    return reach == FROM_ROOT           ? from == root
           : reach == TO_ROOT           ? to == root
           : reach == TO_SELF_AND_LATER ? from <= to
                                        : reach == ALL_TO_ALL || from < to;
}

static hccl_place block_in(hccl_space space, block_choice choice, int from, int to) {
    int block = choice == SENDERS_BLOCK ? from : choice == RECEIVERS_BLOCK ? to : 0;
    return (hccl_place){.space = space, .block = block};
}

/* ---- Filling the tables ---- */

static hccl_round *begin_round(draft *plan) {
    hccl_round *round = &plan->rounds[plan->head.round_count++];
    *round = (hccl_round){.first_message = plan->head.message_count,
                          .first_fold = plan->head.fold_count};
    return round;
}

static void add_message(draft *plan, int peer, hccl_place place, int same_as) {
    plan->messages[plan->head.message_count++] =
        (hccl_message){peer, plan->place_count, 1, .same_as = same_as,
                       .may_borrow = place.space == HCCL_BORROWED, .previous = -1};
    plan->places[plan->place_count++] = place;
}

static void add_fold(draft *plan, hccl_place result, const hccl_place *sources, int count) {
    plan->folds[plan->head.fold_count++] = (hccl_fold){plan->place_count, count};
    plan->places[plan->place_count++] = result;
    memcpy(plan->places + plan->place_count, sources, count * sizeof *sources);
    plan->place_count += count;
    plan->head.widest_fold = larger(plan->head.widest_fold, count);
}

static hccl_place in_new_slot(draft *plan, hccl_space space, hccl_place like) {
    return (hccl_place){space, like.block, .slot = plan->head.slots++};
}

/* ---- The algorithm `mesh` ---- */

/* In place, a result waits in scratch for a second round if its memory is still being sent. */
static void add_mesh(draft *plan, int collective, int root, bool in_place, hccl_space input) {
    traffic it = TRAFFIC[collective];
    int me = plan->rank, size = plan->size, source_count = 0, peer_count = 0;
    for (int peer = 0; peer < size; peer++) {
        source_count += reaches(it.reach, root, peer, me);
        peer_count += peer != me && reaches(it.reach, root, me, peer);
    }
    bool folds = it.reduces && source_count > 1, is_barrier = collective == HCCL_BARRIER;
    bool overwrites = in_place && peer_count && (it.input != it.output || it.input == ONLY_BLOCK);
    hccl_place arrived[MOST], waiting[MOST], homes[MOST];
    int waiting_count = 0;
    hccl_round *round = begin_round(plan);
    for (int peer = (me + 1) % size; peer != me; peer = (peer + 1) % size) {
        if (reaches(it.reach, root, peer, me)) {
            hccl_place home = block_in(HCCL_OUTPUT, it.output, peer, me);
            arrived[peer] = folds || is_barrier ? in_new_slot(plan, HCCL_BORROWED, home)
                            : overwrites        ? in_new_slot(plan, HCCL_SCRATCH, home)
                                                : home;
            if (arrived[peer].space == HCCL_SCRATCH) {
                homes[waiting_count] = home;
                waiting[waiting_count++] = arrived[peer];
            }
            add_message(plan, peer, arrived[peer], 0);
            round->receive_count++;
        }
    }
    for (int peer = (me + 1) % size; peer != me; peer = (peer + 1) % size) {
        if (reaches(it.reach, root, me, peer)) {
            int same_as = it.input == RECEIVERS_BLOCK ? round->send_count : 0;
            add_message(plan, peer, block_in(input, it.input, me, peer), same_as);
            round->send_count++;
        }
    }
    hccl_place home = block_in(HCCL_OUTPUT, it.output, me, me);
    arrived[me] = block_in(input, it.input, me, me);
    if (folds) {
        hccl_place result = overwrites ? in_new_slot(plan, HCCL_SCRATCH, home) : home;
        add_fold(plan, result, arrived, source_count);
        round->fold_count++;
        if (overwrites) {
            homes[waiting_count] = home;
            waiting[waiting_count++] = result;
        }
    } else if (!in_place && reaches(it.reach, root, me, me)) {
        add_fold(plan, home, &arrived[me], 1);
        round->early_count++;
    }
    int width = round->receive_count + round->send_count;
    plan->head.widest_round = larger(plan->head.widest_round, width);
    plan->head.round_count -= !width && !round->early_count;
    if (waiting_count) {
        begin_round(plan)->early_count = waiting_count;
    }
    for (int i = 0; i < waiting_count; i++) {
        add_fold(plan, homes[i], &waiting[i], 1);
    }
}

static size_t pack(draft *plan, char *start) {
    const hccl_plan *head = &plan->head;
    for (int i = 0; i < head->message_count; i++) {
        plan->messages[i].packing_slot = head->slots;
    }
    char *end = mempcpy(start, head, sizeof *head);
    end = mempcpy(end, plan->rounds, head->round_count * sizeof *plan->rounds);
    end = mempcpy(end, plan->messages, head->message_count * sizeof *plan->messages);
    end = mempcpy(end, plan->folds, head->fold_count * sizeof *plan->folds);
    end = mempcpy(end, plan->places, plan->place_count * sizeof *plan->places);
    return end - start;
}

/* ---- Choosing ---- */

static bool is_within(const int64_t range[2], int64_t number) {
    return range[0] <= number && number < range[1];
}

static bool has_users_op(const hccl_plan_question *call) {
    return call->op_kind == HCCL_COMMUTES || call->op_kind == HCCL_DOES_NOT_COMMUTE;
}

static bool covers(const hccl_rule *rule, const hccl_plan_question *call, int size) {
    return rule->collectives >> call->collective & 1 && is_within(rule->ranks, size) &&
           is_within(rule->size_classes, call->size_class) &&
           (!rule->needs_users_op || has_users_op(call));
}

size_t hccl_write_mesh_plan(const hccl_rule *rules, const hccl_plan_question *call, int size,
                            int64_t buffer_size, char *packed) {
    const hccl_rule *rule = rules;
    while (rule->collectives && !covers(rule, call, size)) {
        rule++;
    }
    bool is_short = call->size_class && call->size_class <= HCCL_LONGEST_WHOLE_VECTOR;
    if (rule->pattern == HCCL_LEFT_TO_PYTHON || (has_users_op(call) && !is_short) || size > MOST) {
        return 0;
    }
    int blocks = has_single_block(call->collective) ? 1 : size;
    int64_t block = (call->size_class + blocks - 1) / blocks;
    bool is_one_slice = block && (block <= rule->slice_bytes || has_users_op(call));
    draft plan = {.head = {.slice_bytes = is_one_slice ? (int64_t)aligned(block) : rule->slice_bytes,
                           .unsliced_past = rule->unsliced_past[call->collective],
                           .label = rule->label,
                           .races_links = rule->races_links >> call->collective & 1,
                           .link = rule->link,
                           .parts = 1,
                           .lanes = is_one_slice ? 1 : rule->lanes},
                  .rank = call->rank,
                  .size = size};
    /* A slice needs at most a window for each rank, one to set aside, and two for packing. */
    if (plan.head.slice_bytes * plan.head.lanes * (size + 3) > buffer_size) {
        return 0;
    }
    if (rule->pattern == HCCL_STAR) {
        add_mesh(&plan, HCCL_REDUCE, 0, call->in_place, HCCL_INPUT);
        add_mesh(&plan, HCCL_BCAST, 0, true, HCCL_OUTPUT);
    } else {
        add_mesh(&plan, call->collective, call->root, call->in_place, HCCL_INPUT);
    }
    return pack(&plan, packed);
}
