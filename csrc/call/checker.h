/* The one checker of calls. It asks a front end for the arguments that count on this rank, and for
   no others, and makes an `hccl_arguments` of them. Whatever returns false has refused the call. */
#pragma once

#include "call/buffer.h"
#include "call/communicator.h"

enum { SENT, RECEIVED };

/* How much of a collective's vector one of its buffers holds. */
typedef enum { UNUSED, ONE_BLOCK, EVEN_BLOCKS, COUNTED_BLOCKS, TYPED_BLOCKS } buffer_role;

typedef struct {
    int side;
    buffer_role role;
    int block_count;
    bool is_written;
    const int *neighbors; /* Of a neighbourhood collective, by block. Negative for none. */
    bool is_first_block;  /* Of even ones. The others follow it, outside the given memory. */
} buffer_form;

/* A call as a front end has it. The front end's own fields follow these. */
typedef struct given_call {
    hccl_collective collective;
    bool is_typed;       /* Each block has a datatype, as in Alltoallw. */
    bool omits_a_buffer; /* MPI_IN_PLACE stands for `omissible_buffer`. */
    int64_t root;
    int operator_number; /* Of a user's operator, which has an Allreduce's arguments. Else 0. */
    hccl_handle op, comm;
    /* Sets the buffer's memory, and lays out its blocks. It also gives up on foreign memory. */
    bool (*read_buffer)(struct given_call *given, const buffer_form *form, call_buffer *buffer,
                        held_resources *held);
    /* If there is one, it may find a better way than MPI's to apply a user's op. */
    bool (*hold_user_op)(struct given_call *given, hccl_arguments *arguments, held_resources *held);
} given_call;

typedef struct {
    bool in_place;
    bool reaches_outside; /* Some data does not lie between its buffer's address and end. */
    hccl_reason reason; /* If only MPI can run it. */
    /* For a call with no tables: how far it reaches into each buffer, their datatypes if those are
       derived, and the sides of its input and its output. */
    int64_t bytes[2];
    const hccl_datatype *derived_types[2];
    uint64_t datatypes_freed; /* Before the check. After one more, those two may be gone. */
    int input, output;
} checked_call;

bool reduces(hccl_collective collective);
int omissible_buffer(hccl_collective collective);
/* Returns whether the call is in place. */
bool choose_forms(const communicator *comm, const given_call *given, buffer_form forms[2]);

bool check_call(communicator *comm, given_call *given, hccl_arguments *arguments,
                checked_call *checked, held_resources *held);

/* One end of a transfer in a batch. */
typedef struct {
    call_buffer buffer;
    int peer, number;
    bool sending;
} given_transfer;

/* The sends come first. */
bool check_batch(const communicator *comm, hccl_collective name, const given_transfer *transfers,
                 int count, hccl_arguments *arguments, held_resources *held);
