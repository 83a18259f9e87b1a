#include "call/dispatcher.h"

static bool check_own_blocks(const hccl_call *call) {
    const hccl_plan *plan = call->plan;
    for (int i = 0; i < plan->fold_count; i++) {
        const hccl_place *result = places_in(plan) + folds_of(plan)[i].first_place;
        int64_t room = block_length(&call->arguments.output, result[0].block);
        int64_t length = block_length(&call->arguments.input, result[1].block);
        if (room != length) {
            return refuse(
                HCCL_BAD_COUNT,
                "recvbuf has %ld bytes in block %d, expected the %ld that this rank sends "
                "to itself",
                room, result[0].block, length);
        }
    }
    return true;
}

static plan_entry *take_plan(request *it, bool in_place, python_access *ask) {
    hccl_call *call = &it->call;
    plan_entry *entry =
        hold_plan(it->comm, &call->arguments, in_place, ask, &it->held, &call->fast);
    call->plan = entry ? (const hccl_plan *)entry->plan : NULL;
    return entry;
}

bool prepare_request(request *it, given_call *given, const call_key *key, python_access *ask) {
    hccl_arguments *arguments = &it->call.arguments;
    hccl_signature *signature = &arguments->signature;
    checked_call checked;
    if (!check_call(it->comm, given, arguments, &checked, &it->held)) {
        return false;
    }
    if (given->operator_number) {
        signature->collective = HCCL_OPERATOR;
        signature->root = given->operator_number;
    }
    if (!checked.reason && it->comm->group->family->logs_calls) {
        it->call.fast = false;
        if (!ask(it->comm, HCCL_LOG_CALL, (byte_string){(char *)signature, sizeof *signature},
                 NULL)) {
            return false;
        }
    }
    plan_entry *plan = checked.reason ? NULL : take_plan(it, checked.in_place, ask);
    if (!checked.reason && !plan) {
        return false;
    }
    if ((it->reason = checked.reason ?: plan->reason)) {
        /* What runs here is then a barrier with the call's signature. */
        *arguments = (hccl_arguments){.signature = {.root = signature->root,
                                                    .collective = signature->collective,
                                                    .op = signature->op},
                                      .handed_over = true};
        release_held(&it->held);
        return take_plan(it, false, ask);
    }
    if (is_neighborhood(given->collective) && !check_own_blocks(&it->call)) {
        return false;
    }
    if (key) {
        remember_call(it->comm, key, &it->call, &checked, plan);
    }
    return true;
}

bool keep_user_datatype(request *it) {
    return !it->call.arguments.user_op || keep_datatypes_in_mpi(&it->held);
}

/* Persistent calls match in the order in which they were made, and start in any order. */
static bool move_to_own_queue(request *it) {
    communicator *queue = further_queue(it->comm);
    if (queue) {
        release_communicator(it->comm);
        it->comm = queue;
    }
    return queue;
}

static bool ask_nothing(communicator *comm, hccl_callback callback, byte_string question,
                        byte_string *answer) {
    (void)comm, (void)callback, (void)question, (void)answer;
    return false;
}

/* In MPI's own call a disagreement would hang or corrupt. Where no rank waits for the comparison,
   even one that is suspended must go on: those that have not yet heard of the error do. */
static bool compare_calls(request *it, call_mode mode, python_access *ask) {
    if (mode != NONBLOCKING) {
        return run_request(it, ask);
    }
    /* The background thread could enter MPI for the comparison, and run the op of MPI's call. */
    if (!(hccl_constants.locks_in_ops && is_user_op(it->call.arguments.signature.op))) {
        start_requests(&it, 1, false, ask_nothing);
    }
    return true;
}

bool dispatch(request *it, call_mode mode, python_access *ask) {
    if (it->reason == HCCL_INSIDE_FINALIZE || it->reason == HCCL_NO_THREADS ||
        it->reason == HCCL_FORTRAN_REQUEST) { /* No rank has looked at the arguments. */
        count_hand_over(it->comm, it->reason);
        return true;
    }
    if (mode == PERSISTENT && !move_to_own_queue(it)) {
        return false;
    }
    if (it->reason) {
        bool agreed = compare_calls(it, mode, ask);
        if (agreed) {
            count_hand_over(it->comm, it->reason);
        }
        return agreed;
    }
    if (mode == BLOCKING) {
        return run_request(it, ask);
    }
    return keep_user_datatype(it) &&
           (mode == PERSISTENT ? make_persistent(it) : start_requests(&it, 1, true, ask));
}
