#include "frontend/pmpi/messages.h"

#include <stdlib.h>

#include "frontend/pmpi/error_handlers.h"
#include "frontend/pmpi/errors.h"
#include "frontend/pmpi/message_waits.h"
#include "frontend/pmpi/served_comms.h"
#include "mpi/pmpi.h"
#include "observe/open_requests.h"

enum { SENDING, RECEIVING };

typedef struct {
    const mpi_call *call;
    const word
        *halves[2]; /* By SENDING and RECEIVING. NULL for one that it lacks, or that is done. */
    word comm;
    hccl_handle requests[2]; /* In MPI's width. */
    void *status;
    int error;
} transfer;

static int64_t bytes_of(mpi_function_id function, const word *half) {
    int64_t count = count_in(function, half);
    int64_t size = count ? hccl_size_of_predefined(as_handle(half[DATATYPE])) : 0;
    if (count && !size) {
        PMPI(Type_size_x, half[DATATYPE], &size);
    }
    return count * size;
}

/* Only after MPI has accepted the arguments. */
static operation operation_of(const mpi_call *call, const word *half, int side, word comm) {
    return (operation){side == SENDING ? AWAITS_RECEIVER : AWAITS_SENDER,
                       refer_to(find_observed(OBJECT_COMM, as_handle(comm))),
                       name_of(call),
                       bytes_of(call->function, half),
                       {{(int)half[PEER], (int)half[TAG], -1}}};
}

/* ---- Blocking ---- */

static void describe_transfer(void *context, wait_description *wait) {
    const transfer *it = context;
    for (int side = SENDING; side <= RECEIVING; side++) {
        if (it->halves[side]) {
            add_operation(wait, operation_of(it->call, it->halves[side], side, it->comm));
        }
    }
}

static void profile_half(const transfer *it, int side, const void *status) {
    operation half = operation_of(it->call, it->halves[side], side, it->comm);
    profile_start(&half);
    profile_end(&half, status);
}

static inline bool test_half(transfer *it, int side) {
    mpi_status own;
    void *status = side == RECEIVING && (word)it->status > 1 ? it->status : &own;
    int has_ended = false, error = NEXT(CALL_Test, &it->requests[side], &has_ended, status);
    if (!has_ended && !error) {
        return false;
    }
    if (profile_is_on && !error) {
        profile_half(it, side, status);
    }
    it->error = it->error ?: error;
    it->halves[side] = NULL;
    return true;
}

static inline bool has_ended(void *context) {
    transfer *it = context;
    bool has_sent = !it->halves[SENDING] || test_half(it, SENDING);
    return (!it->halves[RECEIVING] || test_half(it, RECEIVING)) && has_sent;
}

/* MPI cannot be relied on to cancel a send, so that goes on, and its memory must stay. */
static void give_up(transfer *it) {
    if (it->halves[RECEIVING]) {
        PMPI(Cancel, &it->requests[RECEIVING]);
        while (!test_half(it, RECEIVING)) {
        }
    }
    if (it->halves[SENDING]) {
        NEXT(CALL_Request_free, &it->requests[SENDING]);
        from_python.has_left_a_send = true;
    }
}

static inline int start_half(transfer *it, int side, mpi_function_id function) {
    const word *half = it->halves[side];
    it->error = NEXT(function, half[BUFFER], half[COUNT], half[DATATYPE], half[PEER], half[TAG],
                     it->comm, &it->requests[side]);
    if (it->error) {
        it->halves[side] = NULL;
    }
    return it->error;
}

static inline int finish(transfer *it) {
    if (await_mpi(it->call, has_ended, describe_transfer, it)) {
        return it->error;
    }
    give_up(it);
    return report_failed_wait(it->call, find_served(as_handle(it->comm)));
}

int finish_transfer(const mpi_call *call, const hccl_handle *sending, const hccl_handle *receiving,
                    int error) {
    const word *given = call->arguments;
    const word *last_half = given + (call->function >= CALL_Sendrecv ? ENVELOPE_WORDS : 0);
    transfer it = {call,
                   {sending ? given : NULL, receiving ? last_half : NULL},
                   last_half[ENVELOPE_WORDS],
                   .status = receiving ? (void *)last_half[ENVELOPE_WORDS + 1] : NULL,
                   .error = error};
    write_handle(&it.requests[SENDING], 0, sending ? read_handle(sending, 0) : 0);
    write_handle(&it.requests[RECEIVING], 0, receiving ? read_handle(receiving, 0) : 0);
    if (error) {
        give_up(&it);
        return error;
    }
    return finish(&it);
}

/* No one can then tell which half is done. */
static int block_in_mpi(transfer *it) {
    if (as_handle(it->comm) != mpi.null_comm) {
        wait_description wait = {.needs_only_one = true};
        for (int side = SENDING; side <= RECEIVING; side++) {
            const word *half = it->halves[side];
            if (half && (int)half[PEER] != mpi.proc_null) {
                word envelope[] = {0, 0, 0, half[PEER], half[TAG]}; /* Its datatype is unchecked. */
                add_operation(&wait, operation_of(it->call, envelope, side, it->comm));
            }
        }
        publish_wait(&wait);
    }
    int error = pass_on_wait(it->call);
    for (int side = SENDING; side <= RECEIVING && profile_is_on && !error; side++) {
        if (it->halves[side]) {
            profile_half(it, side, (word)it->status > 1 ? it->status : NULL);
        }
    }
    return error;
}

static inline int send_or_receive(const mpi_call *call) {
    const word *given = call->arguments;
    int side = is_receive(call->function);
    transfer it = {call, .comm = given[ENVELOPE_WORDS]};
    it.halves[side] = given;
    it.status = side == RECEIVING ? (void *)given[ENVELOPE_WORDS + 1] : NULL;
    if ((int)given[PEER] == mpi.proc_null) { /* Not all MPIs give a request of it this status. */
        return pass_on(call->function, given);
    }
    if (must_block_in_mpi()) {
        return block_in_mpi(&it);
    }
    return start_half(&it, side, call->function + CALL_Isend - CALL_Send) ?: finish(&it);
}

static bool is_sound(const word *half, int side, const rank_list *ranks) {
    int peer = (int)half[PEER], tag = (int)half[TAG];
    return ((unsigned)peer < (unsigned)ranks->size || peer == mpi.proc_null ||
            (side == RECEIVING && peer == mpi.any_source)) &&
           (tag >= 0 || (side == RECEIVING && tag == mpi.any_tag)) && (int)half[COUNT] >= 0 &&
           as_handle(half[DATATYPE]) != hccl_constants.null_datatype;
}

/* MPI must refuse a call before either half of it has begun. */
static bool may_take_apart(const transfer *it) {
    const observed_comm *comm = find_observed(OBJECT_COMM, as_handle(it->comm));
    return !must_block_in_mpi() && comm && comm->ranks &&
           is_sound(it->halves[SENDING], SENDING, comm->ranks) &&
           is_sound(it->halves[RECEIVING], RECEIVING, comm->ranks);
}

static int exchange(transfer *it) {
    int large = has_large_count(it->call->function);
    const word *sent = it->halves[SENDING], *received = it->halves[RECEIVING];
    it->halves[SENDING] = NULL;
    if ((int)received[PEER] == mpi.proc_null) {
        it->halves[RECEIVING] = NULL;
        it->error = NEXT(CALL_Recv + large, received[BUFFER], received[COUNT], received[DATATYPE],
                         received[PEER], received[TAG], it->comm, it->status);
    } else {
        start_half(it, RECEIVING, CALL_Irecv + large);
    }
    if (!it->error) {
        it->halves[SENDING] = sent;
        start_half(it, SENDING, CALL_Isend + large);
    }
    if (it->error) {
        give_up(it);
        return it->error;
    }
    return finish(it);
}

static int send_and_receive(const mpi_call *call) {
    const word *given = call->arguments;
    transfer it = {call, {given, given + ENVELOPE_WORDS}, given[10], .status = (void *)given[11]};
    return may_take_apart(&it) ? exchange(&it) : block_in_mpi(&it);
}

/* It sends a packed copy, as MPI itself would. */
static int replace(const mpi_call *call) {
    const word *given = call->arguments;
    word received[] = {given[BUFFER], given[COUNT], given[DATATYPE], given[5], given[6]};
    transfer it = {call, {given, received}, given[7], .status = (void *)given[8]};
    int room = 0, bytes = 0;
    bool can_pack = may_take_apart(&it) && given[BUFFER] &&
                    !device_of_buffer_at(given[BUFFER]) &&
                    (uint64_t)bytes_of(call->function, given) - 1 < INT32_MAX / 2 &&
                    !PMPI(Pack_size, given[COUNT], given[DATATYPE], it.comm, &room);
    char *copy = can_pack ? malloc(room) : NULL;
    if (!copy) {
        return block_in_mpi(&it);
    }
    int error =
        PMPI(Pack, given[BUFFER], given[COUNT], given[DATATYPE], copy, room, &bytes, it.comm);
    word sent[] = {(word)copy, bytes, mpi.packed, given[PEER], given[TAG]};
    it.halves[SENDING] = sent;
    error = error ?: exchange(&it);
    free(error && it.halves[SENDING] && it.requests[SENDING] ? NULL : copy);
    return error;
}

/* ---- Probes ---- */

static bool has_found(void *context) {
    transfer *it = context;
    const word *given = it->call->arguments;
    mpi_status own;
    void *status = (word)it->status > 1 ? it->status : &own;
    int found = false;
    it->error = it->call->function == CALL_Probe
                    ? PMPI(Iprobe, given[0], given[1], it->comm, &found, status)
                    : PMPI(Improbe, given[0], given[1], it->comm, &found, given[3], status);
    if (found && profile_is_on) {
        profile_half(it, RECEIVING, status);
    }
    return found || it->error;
}

static int probe(const mpi_call *call) {
    const word *given = call->arguments;
    word envelope[] = {0, 0, 0, given[0], given[1]};
    void *status = (void *)given[ARITIES[call->function] - 1];
    transfer it = {call, {NULL, envelope}, given[2], .status = status};
    if (must_block_in_mpi() || (int)given[0] == mpi.proc_null) {
        return block_in_mpi(&it);
    }
    return await_mpi(call, has_found, describe_transfer, &it)
               ? it.error
               : report_failed_wait(call, find_served(as_handle(it.comm)));
}

/* ---- Nonblocking and persistent ---- */

static inline int make_request(const mpi_call *call) {
    const word *given = call->arguments;
    int error =
        NEXT(call->function, given[0], given[1], given[2], given[3], given[4], given[5], given[6]);
    if (error) {
        return error;
    }
    operation what = operation_of(call, given, is_receive(call->function), given[ENVELOPE_WORDS]);
    note_request(read_handle((void *)given[6], 0), &what);
    if (profile_is_on && call->function < CALL_Send_init) {
        profile_start(&what);
    }
    return 0;
}

static int start_exchange(const mpi_call *call) {
    const word *given = call->arguments, *end = given + ARITIES[call->function];
    int error = pass_on(call->function, given);
    if (error) {
        return error;
    }
    operation sent = operation_of(call, given, SENDING, end[-2]), both = sent;
    both.kind = AWAITS_SENDER;
    both.peer = (int)end[-4];
    both.tag = (int)end[-3];
    both.receiver = sent.peer;
    note_request(read_handle((void *)end[-1], 0), both.peer == mpi.proc_null ? &sent : &both);
    if (profile_is_on) {
        profile_start(&sent);
    }
    return 0;
}

int handle_message(mpi_function_id function, const word *arguments) {
    const mpi_call *call = &(mpi_call){function, arguments};
    bool makes_request = function >= CALL_Isend && function < CALL_Sendrecv;
    if (makes_request && !profile_is_on) {
        return make_request(call);
    }
    observed_call observed = enter_mpi_call(call);
    int error = function < CALL_Isend               ? send_or_receive(call)
                : makes_request                     ? make_request(call)
                : function < CALL_Isendrecv         ? send_and_receive(call)
                : function < CALL_Sendrecv_replace  ? start_exchange(call)
                : function < CALL_Isendrecv_replace ? replace(call)
                : function < CALL_Probe             ? start_exchange(call)
                                                    : probe(call);
    leave_call(observed);
    return error;
}
