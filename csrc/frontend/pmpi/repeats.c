#include "frontend/pmpi/repeats.h"

#include <stdlib.h>
#include <string.h>

enum { REPEAT_BITS = 3, MOST_ARGUMENTS = 8 };

typedef struct repeat {
    mpi_function_id function;
    word arguments[MOST_ARGUMENTS];
    uint64_t flushes; /* Of the plan cache, which owns the plan. */
    const hccl_plan *plan;
    hccl_arguments read;
} repeat;

static unsigned slot_of(mpi_function_id function, const word *arguments) {
    uint64_t hash = function;
    for (int i = 0; i < ARITIES[function]; i++) {
        hash = 33 * hash + arguments[i];
    }
    return bucket_of(hash, REPEAT_BITS);
}

bool recall_call(mpi_function_id function, const word *arguments, const served_comm *comm,
                 hccl_call *call) {
    const repeat *it = comm->repeats ? &comm->repeats[slot_of(function, arguments)] : NULL;
    if (!it || !it->plan || it->function != function || it->flushes != comm->plans.flushes) {
        return false;
    }
    for (int i = 0; i < ARITIES[function]; i++) {
        if (it->arguments[i] != arguments[i]) {
            return false;
        }
    }
    call->plan = it->plan;
    call->arguments = it->read;
    call->fast = true;
    return true;
}

void remember_read_call(mpi_function_id function, const word *arguments, served_comm *comm,
                        const read_call *call) {
    bool can_change = !comm->keeps_plans || call->call.arguments.user_op ||
                      has_lengths(call->call.arguments.signature.collective);
    for (int side = 0; side < 2; side++) {
        can_change |= call->types[side] && !call->types[side]->predefined;
    }
    if (!can_change && !comm->repeats) {
        comm->repeats = calloc(1 << REPEAT_BITS, sizeof *comm->repeats);
    }
    if (!can_change && comm->repeats) {
        repeat *it = &comm->repeats[slot_of(function, arguments)];
        it->function = function;
        memcpy(it->arguments, arguments, ARITIES[function] * sizeof *arguments);
        it->flushes = comm->plans.flushes;
        it->plan = call->call.plan;
        it->read = call->call.arguments;
    }
}
