#include "call/plan_table.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 4096 };

size_t hccl_plan_table_bytes, hccl_plan_table_limit = 8 << 20;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static plan_entry *buckets[BUCKETS];

void release_plan(void *entry) {
    if (entry && !--((plan_entry *)entry)->uses) {
        free(entry);
    }
}

static plan_entry **bucket_for(uint64_t shape, uint64_t key) {
    return &buckets[mix(shape, key) % BUCKETS];
}

static plan_entry *look_up(uint64_t shape, uint64_t key) {
    pthread_mutex_lock(&mutex);
    plan_entry *entry = *bucket_for(shape, key);
    while (entry && !(entry->key == key && entry->shape == shape)) {
        entry = entry->next;
    }
    if (entry) {
        entry->uses++;
    }
    pthread_mutex_unlock(&mutex);
    return entry;
}

static void enter(plan_entry *entry, size_t bytes) {
    pthread_mutex_lock(&mutex);
    if (hccl_plan_table_bytes + bytes > hccl_plan_table_limit) {
        for (plan_entry **bucket = buckets; bucket < buckets + BUCKETS; bucket++) {
            for (plan_entry *old; (old = *bucket); release_plan(old)) {
                *bucket = old->next;
            }
        }
        hccl_plan_table_bytes = 0;
    }
    plan_entry **bucket = bucket_for(entry->shape, entry->key);
    entry->uses++;
    entry->next = *bucket;
    *bucket = entry;
    hccl_plan_table_bytes += bytes;
    pthread_mutex_unlock(&mutex);
}

static int64_t *append_list(int64_t *end, const int *ranks, int count) {
    *end++ = count;
    for (int i = 0; i < count; i++) {
        *end++ = ranks[i];
    }
    return end;
}

/* Lists follow the head, each after its length: the communicator's ranks in its family, and then
   any destinations and sources. */
static bool ask_for_plan(communicator *comm, const hccl_plan_question *head,
                         const neighborhood *around, python_access *ask, byte_string *answer) {
    size_t numbers =
        3 + comm->settings->size + (around ? around->counts[0] + around->counts[1] : 0);
    hccl_plan_question *question = malloc(sizeof *question + numbers * sizeof(int64_t));
    if (!question) {
        return refuse_for_memory();
    }
    *question = *head;
    int64_t *end =
        append_list((int64_t *)(question + 1), comm->group->members, comm->settings->size);
    for (int side = 0; around && side < 2; side++) {
        end = append_list(end, around->peers[side], around->counts[side]);
    }
    byte_string asked = {(char *)question, (char *)end - (char *)question};
    bool is_answered = ask(comm, HCCL_PLAN, asked, answer);
    free(question);
    return is_answered;
}

static size_t write_without_python(const communicator *comm, const hccl_plan_question *question,
                                   char *plan) {
    const rank_group *group = comm->group;
    return group->is_on_one_host && comm->shape == group->shape
               ? hccl_write_mesh_plan(group->family->rules, question, group->settings.size,
                                      group->settings.buffer_size, plan)
               : 0;
}

plan_entry *hold_plan(communicator *comm, const hccl_arguments *arguments, bool in_place,
                      python_access *ask, held_resources *held, bool *was_there) {
    const hccl_signature *signature = &arguments->signature;
    hccl_plan_question question = {.collective = HCCL_BARRIER, .rank = comm->settings->rank};
    if (!arguments->handed_over) {
        question.collective = signature->collective;
        question.root = signature->root;
        question.in_place = in_place;
        question.op_kind = hccl_kind_of_op(arguments);
        question.size_class =
            hccl_size_class(signature->collective, comm->settings->size, arguments->longest_block);
    }
    const neighborhood *around = is_neighborhood(question.collective) ? comm->neighborhood : NULL;
    uint64_t shape = around ? mix(comm->shape, around->hash) : comm->shape;
    uint64_t key = (uint64_t)question.root << 15 | question.op_kind << 13 |
                   __builtin_ffsll(question.size_class) << 6 | question.collective << 1 |
                   question.in_place;
    bool keeps_plans = comm->group->family->keeps_plans;
    plan_entry *entry = keeps_plans ? look_up(shape, key) : NULL;
    if (entry) {
        return hold(held, release_plan, entry);
    }
    *was_there = false;
    question.is_cartesian = around && around->is_cartesian;
    char written[HCCL_LONGEST_MESH_PLAN];
    byte_string answer = {written, write_without_python(comm, &question, written)};
    if (!answer.bytes && !ask_for_plan(comm, &question, around, ask, &answer)) {
        return NULL;
    }
    if ((entry = malloc(sizeof *entry + answer.bytes))) {
        *entry = (plan_entry){shape, key, 1, answer.bytes == 1 ? *answer.data : 0, NULL};
        memcpy(entry->plan, answer.data, answer.bytes);
    }
    if (entry && keeps_plans) {
        enter(entry, sizeof *entry + answer.bytes);
    }
    if (answer.data != written) {
        free(answer.data);
    }
    return hold(held, release_plan, entry);
}
