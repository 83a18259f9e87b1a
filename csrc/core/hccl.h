/* The core's one public header. A front end, such as csrc/python, describes a call and then uses
   hccl_submit, hccl_test and hccl_wait, at the end of this file. Python reads the rest through
   cffi.

   Any function may take the engine lock, so none may be called with the GIL unless it says so. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common.h"
#include "exact_sum.h"
#include "reduce.h"

#define HCCL_MAX_LANES 4
#define HCCL_ALIGNMENT 128
#define HCCL_JOURNAL_LENGTH 1024

/* A signature's dtype for MPI_PACKED, which meets any other. It follows the kernels' types. */
#define HCCL_PACKED 17

/* A signature's op, where it is none of the kernels'. */
#define HCCL_USER_OP 12
#define HCCL_ORDERED_USER_OP 13
#define HCCL_ANY_OP_ON_DEVICE 14
#define HCCL_NO_OP 255

/* ---- MPI, as loaded by mpi4py (mpi_calls.c) ---- */

/* Any MPI handle, whatever its width in the library. */
typedef uintptr_t hccl_handle;

typedef struct {
    int handle_bytes, any_source, any_tag, proc_null, failure_code;
    hccl_handle byte, bitwise_xor, comm_self;
} hccl_mpi_facts;

/* Finds MPI's functions among the libraries that `extension` links. Returns NULL, or the name
   of one that is missing. */
const char *hccl_load_mpi(const char *extension, const hccl_mpi_facts *facts);

/* Lock-free, like the functions on layouts and datatypes below. */
const hccl_mpi_facts *hccl_loaded_mpi(void);
bool hccl_op_commutes(hccl_handle op);
/* Makes a datatype that refers to this one, and so keeps it alive. Unlike a duplicate, it runs no
   attribute's callback. */
int hccl_keep_datatype(hccl_handle datatype, hccl_handle *keeper);
/* Does nothing once MPI has ended. */
void hccl_free_datatype(hccl_handle datatype);
/* A persistent request of MPI's that does nothing. */
int hccl_make_idle_request(hccl_handle *request);
/* `keyval` is 0 at first, and belongs to this callback. MPI_Finalize begins with MPI_COMM_SELF. */
int hccl_when_freed(hccl_handle comm, int *keyval, void (*callback)(hccl_handle));
/* With a new error code that has this text. Returns the code, if the handler returns. */
int hccl_call_error_handler(hccl_handle comm, const char *message);

/* ---- Layouts: data with gaps, copied as if it were packed, from any byte (layout*.c) ---- */

/* Immutable nested strided runs. Instances repeat at its extent without end. */
typedef struct hccl_layout hccl_layout;

/* A stream of bytes in packed order.
   Neither layout nor array: contiguous from `base + offset`.
   Layout only: its instances from `base + offset`. `base` is NULL for MPI_BOTTOM.
   Array only: the array at `base` in C order, from byte `offset` of its packed stream.
   Both: the layout's addresses, plus `offset`, are positions in the array's packed stream. */
typedef struct {
    char *base;
    int64_t offset;
    const hccl_layout *layout, *array;
} hccl_view;

void hccl_gather(const hccl_view *view, int64_t position, char *to, size_t bytes);
void hccl_gather_for_another_core(const hccl_view *view, int64_t position, char *to, size_t bytes);
void hccl_scatter(const hccl_view *view, int64_t position, const char *from, size_t bytes);
/* The bytes that are read and those that are written must not overlap. */
void hccl_copy_between(const hccl_view *to, int64_t to_position, const hccl_view *from,
                       int64_t from_position, size_t bytes);
/* The same, for a destination that is too large for the cache. */
void hccl_copy_long_runs_to_memory(const hccl_view *to, int64_t to_position, const hccl_view *from,
                                   int64_t from_position, size_t bytes);

/* Strides are in bytes. Returns NULL without memory. */
hccl_layout *hccl_layout_of_array(int dimensions, const int64_t *shape, const int64_t *strides,
                                  int64_t item_bytes);
/* Accepts NULL. */
void hccl_free_layout(hccl_layout *layout);

/* ---- MPI's datatypes, flattened once into layouts (datatype.c) ---- */

#define HCCL_NOT_A_PAIR 255

typedef struct hccl_datatype {
    hccl_handle handle; /* The user's, for users' ops. MPI_Type_free still ends it. */
    int64_t size, extent, true_start, true_end; /* The last two bound what one instance touches. */
    const hccl_layout *layout;                  /* NULL only if `size` is 0. */
    bool one_run; /* One instance's bytes lie side by side, in order, from `true_start`. */
    bool predefined;
    uint8_t element, element_bytes; /* The one kind of basic element, as in elements.py. */
    uint8_t pair_value; /* If it holds only one of MPI's (value, int) pairs, the value's element. */
} hccl_datatype;

/* Returns NULL without memory, or if MPI cannot describe it. The handle must not be the null one.
   The record outlives MPI_Type_free until it is released. */
const hccl_datatype *hccl_acquire_datatype(hccl_handle handle);
void hccl_release_datatype(const hccl_datatype *datatype);

/* MPI's constants, and the codes of elements.py. */
typedef struct {
    int named, dup, contiguous, vector, hvector, indexed, hindexed, indexed_block, hindexed_block;
    int structure, subarray, darray, resized, value_index, f90_integer, f90_real, f90_complex;
    int order_c, distribute_cyclic, distribute_none, default_darg;
    uint8_t byte_element, structured_element;
    uint8_t integer_elements[6], real_elements[6], complex_elements[6]; /* By log2 of the size. */
} hccl_datatype_facts;

typedef struct {
    hccl_handle handle;
    uint8_t element, element_bytes, pair_value;
} hccl_named_datatype;

/* Call once, after hccl_load_mpi. Returns false if MPI lacks a function, or without memory. */
bool hccl_learn_datatypes(const hccl_datatype_facts *facts, const hccl_named_datatype *named,
                          int count);

/* ---- Plans: a header, then its rounds, messages, folds and places, in one block (plan.c).
   These functions are lock-free. ---- */

typedef enum {
    HCCL_ALLREDUCE,
    HCCL_REDUCE,
    HCCL_BCAST,
    HCCL_SCATTER,
    HCCL_SCATTERV,
    HCCL_GATHER,
    HCCL_GATHERV,
    HCCL_ALLGATHER,
    HCCL_ALLGATHERV,
    HCCL_REDUCE_SCATTER_BLOCK,
    HCCL_REDUCE_SCATTER,
    HCCL_ALLTOALL,
    HCCL_ALLTOALLV,
    HCCL_SCAN,
    HCCL_EXSCAN,
    HCCL_BARRIER,
    HCCL_OPERATOR, /* A user's. Its signature has its number in place of a root. */
    HCCL_NEIGHBOR_ALLGATHER,
    HCCL_NEIGHBOR_ALLGATHERV,
    HCCL_NEIGHBOR_ALLTOALL,
    HCCL_NEIGHBOR_ALLTOALLV,
    /* Batches of transfers. They are counted like collectives, but involve only their ends. */
    HCCL_BATCH_SEND_RECV,
    HCCL_EXCHANGE,
    HCCL_COLLECTIVE_COUNT
} hccl_collective;

typedef enum { HCCL_INPUT, HCCL_OUTPUT, HCCL_SCRATCH, HCCL_BORROWED, HCCL_HEADER } hccl_space;
typedef enum { HCCL_P2P, HCCL_SHARED_MEMORY, HCCL_SINGLE_COPY } hccl_link;
typedef enum { HCCL_HOST, HCCL_AICPU, HCCL_MPI_ITSELF } hccl_engine;

typedef struct {
    int32_t space, block, part, slot;
} hccl_place;

typedef struct {
    int32_t peer, first_place, place_count;
    int32_t packing_slot; /* Where places that lie apart are gathered. */
    int32_t same_as;      /* The round's first send of these places. */
    int32_t p2p_only, may_borrow;
    int32_t ordinal;  /* Among the round's messages with this peer, in this direction. */
    int32_t previous; /* The index in the round of the one before it there, or -1. */
} hccl_message;

/* The result's place comes first, then those of the sources. */
typedef struct {
    int32_t first_place, source_count;
} hccl_fold;

/* Receives come before sends, and early copies before folds. */
typedef struct {
    int32_t first_message, receive_count, send_count, first_fold, early_count, fold_count;
} hccl_round;

typedef struct {
    int64_t slice_bytes;
    int32_t label; /* Names the decision in a trace. */
    int32_t races_links; /* Single copies replace shared memory where they are faster. */
    int32_t link, streaming, parts, lanes, slots;
    int32_t round_count, message_count, fold_count, widest_round, widest_fold;
} hccl_plan;

/* The size that a plan is made for: the whole vector, rounded up to a power of two. It is 0 where
   not all ranks know it. */
uint64_t hccl_size_class(hccl_collective collective, int ranks, uint64_t longest_block);

/* What a plan must know of the op. */
typedef enum {
    HCCL_KERNEL_OR_NO_OP,
    HCCL_COMMUTES,
    HCCL_DOES_NOT_COMMUTE,
    HCCL_ROUNDS_TO_HALF /* A kernel whose result is coarser than its running total. */
} hccl_op_kind;

uint64_t hccl_plan_key(hccl_collective collective, int root, bool in_place, hccl_op_kind op,
                       uint64_t size_class);

/* A rank's neighbours in a process topology, by block. A negative one is none. */
typedef struct {
    int source_count, destination_count;
    const int *sources, *destinations;
    const hccl_plan *allgather, *alltoall;
} hccl_neighborhood;

/* ---- Calls ---- */

/* What all ranks must agree on. */
typedef struct {
    int64_t count;
    int32_t root;
    uint8_t collective, dtype, op;
    uint8_t output_dtype; /* Where only the two ends of a block know its type. */
} hccl_signature;

/* Where the blocks of a buffer lie, in bytes. A table replaces `stride`, `length` or `layout`.
   Lengths leave the gaps out. `hccl_view` says what an offset, a layout and an array mean together.
 */
typedef struct {
    char *base;
    int64_t offset, stride, length;
    const int64_t *offsets, *lengths;
    const struct hccl_layout *layout, *const *layouts, *array;
    int count;
    bool has_gaps; /* In any block. */
} hccl_blocks;

/* One end of a transfer in a batch. */
typedef struct {
    hccl_blocks data;
    int peer, number; /* `number` counts the batch's sends, or its receives. */
    uint8_t dtype;
    bool sending;
    bool meets_output; /* As `input_meets_output` below. */
} hccl_batch_item;

/* Computes `left op right` into `right`, and returns whether it could. */
typedef bool hccl_op_applier(const void *op, void *left, void *right, int64_t count,
                             const hccl_datatype *type);
/* Through MPI_Reduce_local. `op` points to the handle, which is read only now. */
bool hccl_apply_mpi_op(const void *op, void *left, void *right, int64_t count,
                       const hccl_datatype *type);

typedef struct {
    hccl_signature signature;
    hccl_blocks input, output;
    int64_t longest_block, bytes;
    int64_t operand_bytes; /* Of a kernel's element, which is never cut. Else 0. */
    /* For a user's op: what stands for it, how to apply that, and the datatype to apply it to. */
    const void *user_op;
    hccl_op_applier *apply_user_op;
    const struct hccl_datatype *user_datatype;
    const hccl_batch_item *items;
    int item_count;
    bool moves_to_front; /* An in-place reduce-scatter leaves its block at the buffer's start. */
    bool input_meets_output; /* They interleave and may overlap, so the input is copied first. */
    bool handed_over;        /* MPI will run the call; the plan only compares the signatures. */
} hccl_arguments;

hccl_op_kind hccl_kind_of_op(const hccl_arguments *arguments);
/* Whether each copy in a neighbourhood's plan has as much room as data. */
bool hccl_own_blocks_fit(const hccl_plan *plan, const hccl_arguments *arguments);

/* ---- The transports of this process (fabric.c) ---- */

typedef struct hccl_fabric hccl_fabric;

/* What a message belongs to. A batch's tag is the receiver's context, shifted by these bits, and
   one of these. Python's messages about a communicator take the first. */
#define HCCL_TRAFFIC_BITS 2
typedef enum { HCCL_COLLECTIVE_TRAFFIC, HCCL_BATCH_UPWARD, HCCL_BATCH_DOWNWARD } hccl_traffic;

/* From now on queries on `control` are answered, also inside MPI_Finalize. It `joins_jobs` if it
   has spawned or connected processes. */
hccl_fabric *hccl_add_fabric(hccl_handle data, hccl_handle control, int tag_bits, bool joins_jobs);
/* For one that joins jobs and has no communicator left. It forgets its shared memory, and the
   other ranks no longer wait for this one in MPI_Finalize. */
void hccl_leave_fabric(hccl_fabric *fabric);

/* ---- Communicators (comm.c) ---- */

typedef struct hccl_comm hccl_comm;

typedef struct {
    int rank;      /* In the fabric. */
    int local_rank; /* Its index among the fabric's ranks that share memory, or -1. */
    bool is_remote; /* On another host. */
} hccl_peer;

/* Communicators with the same ranks and options share these. They must outlive them. */
typedef struct {
    int rank, size;
    hccl_fabric *fabric;
    const hccl_peer *peers;
    int64_t buffer_size;
    hccl_engine blocking_engine, nonblocking_engine;
    bool checks_signatures;
    bool single_copy;    /* The kernel lets local peers read each other's memory. */
    bool copies_buffers; /* MPI gets copies, since it cannot be made to let go of a buffer. */
} hccl_comm_settings;

typedef enum { HCCL_READY, HCCL_SUSPENDED, HCCL_FAILED, HCCL_LEFT, HCCL_UNKNOWN } hccl_state;

/* Why C itself failed a communicator. */
typedef enum {
    HCCL_NO_FAULT,
    HCCL_OUT_OF_MEMORY,
    HCCL_MPI_ERROR,
    HCCL_PEER_UNREADABLE,
    HCCL_EVENT_FAILED,
    HCCL_NO_CONTEXT,
    HCCL_OP_FAILED,
    HCCL_TRANSFER_MISMATCH
} hccl_fault;

/* What the two ends of a transfer in a batch tell each other. */
typedef struct {
    int64_t bytes, dtype;
} hccl_transfer_header;

typedef struct {
    hccl_collective collective;
    int peer, number;
    bool sending;
    hccl_transfer_header own, theirs;
} hccl_transfer_mismatch;

/* Why a call of compiled code went to MPI. `Reason` in result_codes.py has the words. */
typedef enum {
    HCCL_UNKNOWN_COMM,
    HCCL_NO_THREADS,
    HCCL_NO_KERNEL,
    HCCL_OTHER_PAIR,
    HCCL_OP_IS_SPLIT,
    HCCL_OP_LACKS_SCRATCH,
    HCCL_AFTER_ERROR,
    HCCL_BAD_ARGUMENTS,
    HCCL_FORTRAN_REQUEST,
    HCCL_REASON_COUNT
} hccl_reason;

typedef struct {
    uint64_t handed_over[HCCL_REASON_COUNT];
    uint64_t calls[HCCL_COLLECTIVE_COUNT], bytes[HCCL_COLLECTIVE_COUNT];
    uint64_t nanoseconds[HCCL_COLLECTIVE_COUNT]; /* Only while the profiler is on. */
    uint64_t fast_launches, aicpu_calls, scratch_bytes;
    uint64_t submitted; /* As in the journal. */
    hccl_state state;
    hccl_fault fault;
    int mpi_error;
    hccl_transfer_mismatch mismatch;
    bool busy, has_nonblocking_call;
    bool receives_linger; /* A failure left MPI with a receive into the caller's memory. */
} hccl_status;

/* `key` is the same on all ranks, and no other communicator has it. Returns NULL without memory. */
hccl_comm *hccl_comm_new(const hccl_comm_settings *settings, uint64_t key);
void hccl_comm_free(hccl_comm *comm);
/* Makes a new communicator a second queue of `owner`, which must outlive it. */
void hccl_comm_set_owner(hccl_comm *comm, hccl_comm *owner);
/* These two are lock-free. All ranks of a parent make its children in the same order, so they find
   the key of child number `serial` with no message. */
uint64_t hccl_comm_key(const hccl_comm *comm);
uint64_t hccl_child_key(const hccl_comm *parent, uint64_t serial, const hccl_comm_settings *child);

hccl_status hccl_comm_status(hccl_comm *comm);
/* Without a communicator, it counts among those that are gone. */
void hccl_count_hand_over(hccl_comm *comm, hccl_reason reason);
/* The counts of all the communicators that are gone. */
hccl_status hccl_retired_status(void);
/* Refuses new calls and lets the queued ones finish. */
void hccl_comm_suspend(hccl_comm *comm);
/* Refuses new calls and ends the queued ones. */
void hccl_comm_fail(hccl_comm *comm);
/* Whether MPI has finished the transfers that a failure left behind. */
bool hccl_comm_drained(hccl_comm *comm);
/* Makes a drained communicator ready. No rank may be in a call. */
void hccl_comm_reset(hccl_comm *comm, uint64_t key);

/* ---- The point-to-point transport (contexts.c, p2p.c) ---- */

/* Over TCP, MPI asks before it sends 64 KiB, and the answer queues behind the peer's own data. */
#define HCCL_TCP_CHUNK_BYTES 61440

/* A context tells this rank which communicator a message is for. It is taken on first use, and
   is 0 if none is left. */
int hccl_comm_context(hccl_comm *comm);
/* Tells it all its ranks' contexts, which it would otherwise learn one by one. */
bool hccl_set_contexts(hccl_comm *comm, const int *contexts);
/* For a freed communicator with unreceived messages, which a new owner could take for its own. */
void hccl_retire_context(uint64_t key);
/* Lists up to `room` tags of messages to `peer` that may be unreceived, and counts them all. */
int hccl_comm_recent_tags(hccl_comm *comm, int peer, int *tags, int room);

/* ---- The shared-memory transport (shm_segments.c, regions.c) ---- */

#define HCCL_QUEUE_DEPTH 64

/* memfd_create, which conda's Python and older C libraries lack. Returns -1 on failure. */
int hccl_create_memory_file(void);
/* Maps a whole file, shared. Returns NULL on failure. */
char *hccl_map(int file, size_t bytes, bool writable);
/* With `discard` the memory is released even though others still map it. */
void hccl_unmap(char *address, size_t bytes, bool discard);
/* Puts zeroed private memory in the place of a mapping. */
bool hccl_unshare(char *address, size_t bytes);
/* A segment starts with 8 bytes that are the caller's. */
size_t hccl_segment_bytes(int local_size, size_t ring_bytes);
/* No local peer may use the segments until all have attached them. */
bool hccl_attach_segments(hccl_fabric *fabric, int local_size, int own, char *const *segments,
                          const int *pids, size_t ring_bytes);
/* `bases` has each rank's array as mapped here; `own_bytes` of 0 stops lending ours. */
bool hccl_set_region(hccl_comm *comm, int region, char *const *bases, size_t own_bytes);
bool hccl_read_process(int pid, void *destination, uintptr_t source, size_t bytes);

/* ---- Engines (engine.c, aicpu.c) ---- */

/* After how long without progress a wait starts to yield, and to sleep. */
void hccl_set_wait_policy(int64_t yield_after_ns, int64_t sleep_after_ns);
/* Whether the AICPU thread can run while all ranks compute. */
void hccl_set_spare_core(bool has_one);
/* Returns whether the thread runs. */
bool hccl_start_aicpu(void);
void hccl_stop_aicpu(void);
/* For a caller that will soon wait. With no spare core, the thread would only take its turns. */
void hccl_postpone_aicpu(void);
/* Advances once every call that no thread waits for. Returns whether anything moved. */
bool hccl_progress(void);
/* While `is_unsafe` says so, our own threads enter MPI only to serve a call. It is lock-free. */
void hccl_avoid_background_polls(bool (*is_unsafe)(void));

/* ---- What a rank tells others about its calls (journal.c, control.c) ---- */

typedef struct {
    uint64_t hash; /* Of this call and all before it. */
    hccl_signature signature;
} hccl_record;

/* Calls are numbered from 1. Call n is `records[n % HCCL_JOURNAL_LENGTH]`. */
typedef struct {
    uint64_t key, submitted, started, finished, progress;
    int32_t state;
    hccl_record records[HCCL_JOURNAL_LENGTH];
} hccl_journal;

typedef enum { HCCL_QUERY, HCCL_ANSWER, HCCL_NOTIFICATION } hccl_control_tag;

typedef struct {
    uint64_t key, call, serial;
    int32_t rank, reply_to; /* The asker, in the communicator and in the fabric. */
    int32_t asks_all;
    int32_t lacks_context; /* A send of the asker's waits for this rank's context. */
} hccl_query;

/* If the call in query has counts per rank, two rows of `table_length` int64_t follow: the
   input and the output lengths by rank. For a neighbourhood collective they are each message's
   peer, complemented in a receive, and its length. */
typedef struct {
    uint64_t serial;
    int32_t in_any_call, leaving, table_length;
    hccl_journal journal;
} hccl_answer;

typedef struct {
    uint64_t key, call, progress;
    double since_all_were_asked; /* By a peer, in seconds. */
    uint64_t batch_progress;
    bool in_collective, in_batch;
    hccl_collective batch; /* What to call the batch. */
} hccl_activity;

hccl_journal hccl_comm_journal(hccl_comm *comm);
void hccl_answer_queries(void);
/* These two never wait. The answer will have the query's `serial`. */
void hccl_send_query(hccl_comm *comm, int peer, uint64_t call, uint64_t serial, bool asks_all);
void hccl_send_notification(hccl_comm *comm, int peer, const void *message, size_t bytes);
/* Answers queries until a call stalls or a message comes for Python; false once told to stop. */
bool hccl_watchdog_sleep(void);
void hccl_stop_watchdog(void);
/* Aborts the job if MPI_Finalize waits longer than this for the other ranks. */
void hccl_limit_finalize(double seconds);
/* Whether MPI_Finalize has ended this library, though callbacks of the program may follow. It is
   lock-free. */
bool hccl_has_finalized(void);
/* What this rank prints if MPI_Finalize finds that the ranks' calls have differed. */
void hccl_set_mismatch_note(const char *text);
/* Describes up to `room` communicators that are in a call, and returns how many there are. */
int hccl_list_activity(hccl_activity *activities, int room);
/* Sets `awaited[peer]` for each peer that the running call depends on now. */
void hccl_list_awaited(hccl_comm *comm, bool *awaited);
/* The same for its batches. A peer is `absent` until it lists the other end of a transfer. */
void hccl_list_batch_peers(hccl_comm *comm, bool *awaited, bool *absent);

/* ---- Profiler (profiler.c) ---- */

typedef struct {
    int64_t start_ns, end_ns, waited_ns, bytes; /* On CLOCK_MONOTONIC. */
    uint64_t key, call;
    hccl_signature signature;
    int32_t label, engine, failed;
} hccl_event;

/* Times every call from now on, and records it in the ring `events`. A `room` of 0 keeps the ring
   that there is, if any. */
void hccl_start_profiler(hccl_event *events, size_t room);
/* Moves up to `room` of the oldest events out of the ring, and returns how many. `overwritten`
   counts those that were lost before them. */
size_t hccl_take_events(hccl_event *events, size_t room, uint64_t *overwritten);

/* ---- From here on for C only: running a call (engine.c) ---- */

#include <stdatomic.h>

typedef enum { CALL_IDLE, CALL_QUEUED, CALL_DONE, CALL_FAILED } hccl_outcome;

/* It and all that it points to must live until it has ended. */
typedef struct hccl_call {
    /* The front end sets these. */
    hccl_comm *comm;
    const hccl_plan *plan; /* NULL in a batch, and in a call that only waits for `event`. */
    hccl_arguments arguments;
    const struct hccl_call *event;
    hccl_engine engine;
    bool fast, nonblocking;
    bool reports_own_failure; /* Its MPI request then ends with no error. */
    /* It may read these. */
    bool began; /* False in a call that the communicator refused. */
    _Atomic hccl_outcome outcome;
    /* The core's own. */
    struct hccl_batch *batch; /* Once a batch has started. */
    struct mpi_grequest *grequest;
    int64_t start_ns, busy_ns;
    struct hccl_call *next;
} hccl_call;

/* Queues calls of one communicator behind its earlier ones, and takes a first step. They fail at
   once if it is not ready. With `request`, gives an MPI request that ends with the last call, or
   returns false if MPI cannot make one. */
bool hccl_submit(hccl_call *const *calls, int count, hccl_handle *request);
/* To learn later whether MPI has freed the call's request. Hold it before passing the handle on. */
struct mpi_grequest *hccl_hold_request(const hccl_call *call);
bool hccl_request_was_freed(const struct mpi_grequest *held);
void hccl_release_request(struct mpi_grequest *held);
/* These two advance the call and return whether it has ended: after one step, or after at most
   `timeout_ns`. */
bool hccl_test(const hccl_call *call);
bool hccl_wait(const hccl_call *call, int64_t timeout_ns);
/* Likewise, but it leaves the work to the AICPU thread, and takes no core. */
bool hccl_sleep_until_ended(const hccl_call *call, int64_t timeout_ns);

/* For each nonblocking call: whether its caller ended it by hccl_wait, and not MPI's Waitall.
   It is lock-free. */
void hccl_note_caller(bool waited_here);

static inline bool hccl_has_ended(const hccl_call *call) {
    return atomic_load_explicit(&call->outcome, memory_order_acquire) != CALL_QUEUED;
}

_Static_assert(HCCL_PACKED == HCCL_DTYPE_COUNT, "native/elements.py numbers the other types");

static inline bool types_match(int one, int other) {
    return one == other || one == HCCL_PACKED || other == HCCL_PACKED;
}

static inline bool is_user_op(int op) { return op == HCCL_USER_OP || op == HCCL_ORDERED_USER_OP; }

static inline bool is_neighborhood(int collective) {
    return collective >= HCCL_NEIGHBOR_ALLGATHER && collective <= HCCL_NEIGHBOR_ALLTOALLV;
}

static inline bool is_batch(int collective) { return collective >= HCCL_BATCH_SEND_RECV; }

/* Only the two ends of a block know its length. */
static inline bool has_pair_counts(int collective) {
    return collective == HCCL_SCATTERV || collective == HCCL_GATHERV ||
           collective == HCCL_ALLTOALLV || is_neighborhood(collective);
}

static inline bool has_shared_counts(int collective) {
    return collective == HCCL_ALLGATHERV || collective == HCCL_REDUCE_SCATTER;
}

static inline bool has_lengths(int collective) {
    return has_pair_counts(collective) || has_shared_counts(collective);
}

static inline int64_t block_length(const hccl_blocks *blocks, int block) {
    return blocks->lengths ? blocks->lengths[block] : blocks->length;
}
