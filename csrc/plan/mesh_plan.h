/* Writes the plainest plans for a few ranks of one host, where asking Python would take as long as
   hundreds of small calls. Python's rules still choose, and the bytes are those of its plans. */
#pragma once

#include <stddef.h>

#include "plan/plan.h"

#define HCCL_MOST_MESH_RANKS 16
#define HCCL_LONGEST_MESH_PLAN 4096
/* An op may need its vector whole, so we never split it. An MPI that does wins on longer ones. */
#define HCCL_LONGEST_WHOLE_VECTOR 131072

/* As `Question` in hccl_mpi/runtime/planner.py reads it. */
typedef struct {
    int64_t collective, root, in_place, op_kind, size_class, rank, is_cartesian;
} hccl_plan_question;

typedef enum { HCCL_LEFT_TO_PYTHON, HCCL_MESH, HCCL_STAR } hccl_pattern;

/* A `Rule` of hccl_mpi/rules.py. Each range leaves out its end. */
typedef struct {
    uint32_t collectives, races_links; /* Each has a bit for each collective. */
    int64_t size_classes[2], ranks[2];
    bool needs_users_op;
    hccl_pattern pattern;
    int64_t slice_bytes, unsliced_past[HCCL_COLLECTIVE_COUNT];
    int32_t lanes, link, label;
} hccl_rule;

/* Follows the first of the rules that covers the call. The last rule has no collectives. Returns
   the length of the plan, or 0 if Python must make it. */
size_t hccl_write_mesh_plan(const hccl_rule *rules, const hccl_plan_question *call, int size,
                            int64_t buffer_size, char *plan);
