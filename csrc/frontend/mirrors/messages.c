#include "frontend/mirrors/messages.h"

#include "frontend/mirrors/requests.h"
#include "mpi/pmpi.h"

enum { BUFFER, COUNT, DATATYPE, PEER, TAG, ENVELOPE_WORDS, ABSENT = -1 };

typedef struct {
    int halves[2]; /* By SENT and RECEIVED: where the arguments of each begin. */
    call_form form;
    bool has_large_counts, has_peers, replaces;
} message_form;

/* ---- Where each function has its parameters ---- */

static message_form form_of(mpi_function_id function) {
    if (function == CALL_Mrecv || function == CALL_Mrecv_c) {
        return (message_form){
            {ABSENT, 0}, BLOCKING_FORM, .has_large_counts = function != CALL_Mrecv};
    }
    if (function == CALL_Imrecv || function == CALL_Imrecv_c) {
        return (message_form){
            {ABSENT, 0}, NONBLOCKING_FORM, .has_large_counts = function != CALL_Imrecv};
    }
    int number = function - CALL_Send, of_one_form = CALL_Isend - CALL_Send;
    bool is_large = number % 2;
    if (function < CALL_Sendrecv) {
        bool receives = number % of_one_form >= CALL_Recv - CALL_Send;
        return (message_form){{receives ? ABSENT : 0, receives ? 0 : ABSENT},
                              number / of_one_form,
                              is_large,
                              .has_peers = true};
    }
    call_form form = (function - CALL_Sendrecv) / 2 % 2 ? NONBLOCKING_FORM : BLOCKING_FORM;
    return function < CALL_Sendrecv_replace
               ? (message_form){{0, ENVELOPE_WORDS}, form, is_large, .has_peers = true}
               : (message_form){{ABSENT, 0}, form, is_large, .replaces = true};
}

/* ---- Buffers ---- */

/* Only its datatype says where a buffer at MPI_BOTTOM lies. */
static bool may_be_on_device(const word *given, const message_form *form, int side) {
    const word *half = form->halves[side] == ABSENT ? NULL : given + form->halves[side];
    return half && half[COUNT] && !(form->has_peers && (int)half[PEER] == mpi.proc_null) &&
           (!half[BUFFER] || device_of_buffer_at(half[BUFFER]));
}

/* MPI itself will refuse what cannot be read here. */
static bool read_half(const word *half, const message_form *form, call_buffer *buffer,
                      held_resources *held) {
    hccl_handle handle = as_handle(half[DATATYPE]);
    const hccl_datatype *type =
        handle && handle != hccl_constants.null_datatype ? hold_datatype(held, handle) : NULL;
    if (!type) {
        return false;
    }
    *buffer = (call_buffer){"buf", .memory = {.address = (char *)half[BUFFER]}};
    begin_buffer(buffer, type, 1);
    if (!lay_out_evenly(buffer, 0,
                        form->has_large_counts ? (int64_t)half[COUNT] : (int)half[COUNT])) {
        return false;
    }
    find_device_of(buffer);
    return true;
}

static bool replace_half(mirrored_call *it, int side, word *half, const call_buffer *buffer) {
    mirror *made = &it->mirrors[side];
    if (!open_mirror(made, buffer, true)) {
        return false;
    }
    half[BUFFER] = (word)made->base;
    if (is_given_packed(made)) {
        half[COUNT] = made->bytes;
        half[DATATYPE] = mpi.packed;
    }
    return true;
}

static bool read_halves(mirrored_call *it, const message_form *form) {
    for (int side = SENT; side <= RECEIVED; side++) {
        if (!may_be_on_device(it->arguments, form, side)) {
            continue;
        }
        word *half = it->arguments + form->halves[side];
        call_buffer buffer;
        if (read_half(half, form, &buffer, &it->held) &&
            !(add_streams_of(it, &buffer) && (!buffer.memory.device || mpi_knows_devices ||
                                              replace_half(it, side, half, &buffer)))) {
            return false;
        }
    }
    return true;
}

/* ---- Calls ---- */

static int run_on_device(const mpi_call *call, const message_form *form) {
    mpi_function_id function = call->function;
    bool has_status = form->form == BLOCKING_FORM && form->halves[RECEIVED] != ABSENT;
    int comms_place = ARITIES[function] - 1 - (has_status || form->form != BLOCKING_FORM);
    hccl_handle comm =
        concerns_messages(function) ? as_handle(call->arguments[comms_place]) : mpi.comm_self;
    mirrored_call *it = new_mirrored_call(call, comm);
    if (it) {
        it->is_persistent = form->form == PERSISTENT_FORM;
        it->is_left_to_mpi = it->has_no_proxy = mpi_knows_devices;
        it->stores = true;
        /* MPICH gives no status for an Isendrecv. */
        it->goes_by_status = form->halves[RECEIVED] != ABSENT && !form->replaces &&
                             (has_status || form->halves[SENT] == ABSENT);
    }
    if (!it || !read_halves(it, form)) {
        end_job_for_device_failure(function);
    }
    return run_mirrored(it, form->form, has_status);
}

static int handle_message(mpi_function_id function, const word *given) {
    if (goes_straight_to_mpi()) {
        return call_mpi(function, given);
    }
    message_form form = form_of(function);
    return may_be_on_device(given, &form, SENT) || may_be_on_device(given, &form, RECEIVED)
               ? run_on_device(&(mpi_call){function, given}, &form)
               : call_mpi(function, given);
}

void take_messages(void) {
    static const mpi_function_id MATCHED[] = {CALL_Mrecv, CALL_Mrecv_c, CALL_Imrecv, CALL_Imrecv_c};
    for (mpi_function_id function = CALL_Send; function < CALL_Probe; function++) {
        the_interposer->divert(function, handle_message);
    }
    for (size_t i = 0; i < sizeof MATCHED / sizeof *MATCHED; i++) {
        the_interposer->divert(MATCHED[i], handle_message);
    }
}
