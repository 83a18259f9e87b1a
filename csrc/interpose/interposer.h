/* The interposer is a small library of its own that defines MPI's functions. It needs neither MPI
   nor Python to load, and passes every call on until csrc/frontend gives it a handler. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each argument of these functions is an int, a handle, a count or a pointer, and each of those
   takes one register or stack slot. So one definition serves every MPI. */
typedef uintptr_t word;

/* The blocking name, the nonblocking one, and how many arguments each of the three forms has. */
#define COLLECTIVES(X)                                    \
    X(Allreduce, Iallreduce, 6, 7, 8)                     \
    X(Reduce, Ireduce, 7, 8, 9)                           \
    X(Bcast, Ibcast, 5, 6, 7)                             \
    X(Scatter, Iscatter, 8, 9, 10)                        \
    X(Scatterv, Iscatterv, 9, 10, 11)                     \
    X(Gather, Igather, 8, 9, 10)                          \
    X(Gatherv, Igatherv, 9, 10, 11)                       \
    X(Allgather, Iallgather, 7, 8, 9)                     \
    X(Allgatherv, Iallgatherv, 8, 9, 10)                  \
    X(Reduce_scatter_block, Ireduce_scatter_block, 6, 7, 8) \
    X(Reduce_scatter, Ireduce_scatter, 6, 7, 8)           \
    X(Alltoall, Ialltoall, 7, 8, 9)                       \
    X(Alltoallv, Ialltoallv, 9, 10, 11)                   \
    X(Alltoallw, Ialltoallw, 9, 10, 11)                   \
    X(Scan, Iscan, 6, 7, 8)                               \
    X(Exscan, Iexscan, 6, 7, 8)                           \
    X(Neighbor_allgather, Ineighbor_allgather, 7, 8, 9)   \
    X(Neighbor_allgatherv, Ineighbor_allgatherv, 8, 9, 10) \
    X(Neighbor_alltoall, Ineighbor_alltoall, 7, 8, 9)     \
    X(Neighbor_alltoallv, Ineighbor_alltoallv, 9, 10, 11) \
    X(Neighbor_alltoallw, Ineighbor_alltoallw, 9, 10, 11)

/* The functions of one collective follow each other: these three, then their large-count forms. */
typedef enum { BLOCKING_FORM, NONBLOCKING_FORM, PERSISTENT_FORM, FORM_COUNT } call_form;

#define FORMS_OF(name, nonblocking, blocking_arity, nonblocking_arity, persistent_arity)        \
    FUNCTION(name, blocking_arity) FUNCTION(nonblocking, nonblocking_arity)                     \
    FUNCTION(name##_init, persistent_arity) FUNCTION(name##_c, blocking_arity)                  \
    FUNCTION(nonblocking##_c, nonblocking_arity) FUNCTION(name##_init_c, persistent_arity)

#define WITH_LARGE_COUNT(name, arity) FUNCTION(name, arity) FUNCTION(name##_c, arity)

/* The blocking forms, the nonblocking ones and the persistent ones, each in the same order. */
#define MESSAGE_FUNCTIONS                                                                       \
    WITH_LARGE_COUNT(Send, 6) WITH_LARGE_COUNT(Ssend, 6) WITH_LARGE_COUNT(Rsend, 6)             \
    WITH_LARGE_COUNT(Bsend, 6) WITH_LARGE_COUNT(Recv, 7)                                        \
    WITH_LARGE_COUNT(Isend, 7) WITH_LARGE_COUNT(Issend, 7) WITH_LARGE_COUNT(Irsend, 7)          \
    WITH_LARGE_COUNT(Ibsend, 7) WITH_LARGE_COUNT(Irecv, 7)                                      \
    WITH_LARGE_COUNT(Send_init, 7) WITH_LARGE_COUNT(Ssend_init, 7)                              \
    WITH_LARGE_COUNT(Rsend_init, 7) WITH_LARGE_COUNT(Bsend_init, 7)                             \
    WITH_LARGE_COUNT(Recv_init, 7)                                                              \
    WITH_LARGE_COUNT(Sendrecv, 12) WITH_LARGE_COUNT(Isendrecv, 12)                              \
    WITH_LARGE_COUNT(Sendrecv_replace, 9) WITH_LARGE_COUNT(Isendrecv_replace, 9)                \
    FUNCTION(Probe, 4) FUNCTION(Mprobe, 5)

/* Other calls that can block, and that only MPI can run: the name, the arity, which argument is the
   object, what kind of object that is, whom the call awaits, and the kind of its last argument if
   it makes one. csrc/frontend/pmpi/calls_in_mpi.c defines the last three. */
#define CALLS_IN_MPI(X)                                                                         \
    X(Intercomm_create, 6, 1, COMM, ALL, NONE) X(Intercomm_merge, 3, 1, COMM, ALL, NONE)        \
    X(Comm_accept, 5, 4, COMM, ALL, NONE) X(Comm_connect, 5, 4, COMM, ALL, NONE)                \
    X(Comm_spawn, 8, 6, COMM, ALL, NONE) X(Comm_spawn_multiple, 9, 7, COMM, ALL, NONE)          \
    X(Comm_create_from_group, 5, 1, GROUP, ALL, NONE) X(Comm_join, 2, 1, NONE, UNKNOWN, NONE)   \
    X(Intercomm_create_from_groups, 8, 1, GROUP, ALL, NONE)                                     \
    X(Buffer_detach, 2, 1, NONE, UNKNOWN, NONE) X(Buffer_detach_c, 2, 1, NONE, UNKNOWN, NONE)   \
    X(Mrecv, 5, 1, NONE, UNKNOWN, NONE) X(Mrecv_c, 5, 1, NONE, UNKNOWN, NONE)                   \
    X(Win_create, 6, 5, COMM, ALL, WINDOW) X(Win_create_c, 6, 5, COMM, ALL, WINDOW)             \
    X(Win_allocate, 6, 4, COMM, ALL, WINDOW) X(Win_allocate_c, 6, 4, COMM, ALL, WINDOW)         \
    X(Win_allocate_shared, 6, 4, COMM, ALL, WINDOW)                                             \
    X(Win_allocate_shared_c, 6, 4, COMM, ALL, WINDOW)                                           \
    X(Win_create_dynamic, 3, 2, COMM, ALL, WINDOW) X(Win_free, 1, 1, WINDOW, ALL, NONE)         \
    X(Win_fence, 2, 2, WINDOW, ALL, NONE) X(Win_start, 3, 3, WINDOW, ANY, NONE)                 \
    X(Win_wait, 1, 1, WINDOW, ANY, NONE) X(Win_complete, 1, 1, NONE, UNKNOWN, NONE)             \
    X(Win_lock, 4, 4, WINDOW, ANY, NONE) X(Win_lock_all, 2, 2, WINDOW, ANY, NONE)               \
    X(Win_unlock, 2, 1, NONE, UNKNOWN, NONE) X(Win_unlock_all, 1, 1, NONE, UNKNOWN, NONE)       \
    X(Win_flush, 2, 1, NONE, UNKNOWN, NONE) X(Win_flush_all, 1, 1, NONE, UNKNOWN, NONE)         \
    X(Win_flush_local, 2, 1, NONE, UNKNOWN, NONE)                                               \
    X(Win_flush_local_all, 1, 1, NONE, UNKNOWN, NONE)                                           \
    X(File_open, 5, 1, COMM, ALL, FILE) ON_FILE(X, close, 1) ON_FILE(X, set_view, 6)            \
    ON_FILE(X, set_size, 2) ON_FILE(X, preallocate, 2) ON_FILE(X, sync, 1)                      \
    ON_FILE(X, set_info, 2) ON_FILE(X, set_atomicity, 2) ON_FILE(X, seek_shared, 3)             \
    FILE_ACCESS(X, read_all, 5, 4) FILE_ACCESS(X, write_all, 5, 4)                              \
    FILE_ACCESS(X, read_at_all, 6, 5) FILE_ACCESS(X, write_at_all, 6, 5)                        \
    FILE_ACCESS(X, read_ordered, 5, 4) FILE_ACCESS(X, write_ordered, 5, 4)

#define ON_FILE(X, name, arity) X(File_##name, arity, 1, FILE, ALL, NONE)
#define FILE_ACCESS(X, name, arity, split_arity)                                                \
    ON_FILE(X, name, arity) ON_FILE(X, name##_c, arity) ON_FILE(X, name##_begin, split_arity)   \
    ON_FILE(X, name##_begin_c, split_arity) ON_FILE(X, name##_end, 3)
#define NAME_AND_ARITY(name, arity, ...) FUNCTION(name, arity)

/* Other calls that take buffers, and that concern us only if one lies on a device: the name, the
   arity, and which arguments are the buffers. */
#define HOST_ONLY_CALLS(X)                                                                      \
    WITH_LARGE_COUNTS(X, Put, 8, 1) WITH_LARGE_COUNTS(X, Rput, 9, 1)                            \
    WITH_LARGE_COUNTS(X, Get, 8, 1) WITH_LARGE_COUNTS(X, Rget, 9, 1)                            \
    WITH_LARGE_COUNTS(X, Accumulate, 9, 1) WITH_LARGE_COUNTS(X, Raccumulate, 10, 1)             \
    WITH_LARGE_COUNTS(X, Get_accumulate, 12, 1, 4) WITH_LARGE_COUNTS(X, Rget_accumulate, 13, 1, 4) \
    X(Fetch_and_op, 7, 1, 2) X(Compare_and_swap, 7, 1, 2, 3) X(Win_attach, 3, 2)                \
    READ_AND_WRITE(X, , , 5, 2) READ_AND_WRITE(X, , _at, 6, 3) READ_AND_WRITE(X, , _shared, 5, 2) \
    READ_AND_WRITE(X, i, , 5, 2) READ_AND_WRITE(X, i, _at, 6, 3)                                \
    READ_AND_WRITE(X, i, _shared, 5, 2) READ_AND_WRITE(X, i, _all, 5, 2)                        \
    READ_AND_WRITE(X, i, _at_all, 6, 3)                                                         \
    WITH_LARGE_COUNTS(X, Pack, 7, 1, 4) WITH_LARGE_COUNTS(X, Unpack, 7, 1, 4)                   \
    WITH_LARGE_COUNTS(X, Reduce_local, 5, 1, 2) X(Psend_init, 9, 1) X(Precv_init, 9, 1)

#define WITH_LARGE_COUNTS(X, name, ...) X(name, __VA_ARGS__) X(name##_c, __VA_ARGS__)
#define READ_AND_WRITE(X, before, after, ...)                     \
    WITH_LARGE_COUNTS(X, File_##before##read##after, __VA_ARGS__) \
    WITH_LARGE_COUNTS(X, File_##before##write##after, __VA_ARGS__)

/* Define FUNCTION(name, arity) to use it. The predicates below rely on the order. */
#define HANDLED_FUNCTIONS                                                                       \
    COLLECTIVES(FORMS_OF) FUNCTION(Barrier, 1) FUNCTION(Ibarrier, 2) FUNCTION(Barrier_init, 3)  \
                                                                                                \
    FUNCTION(Wait, 2) FUNCTION(Test, 3) FUNCTION(Waitall, 3) FUNCTION(Testall, 4)               \
    FUNCTION(Waitany, 4) FUNCTION(Testany, 5) FUNCTION(Waitsome, 5) FUNCTION(Testsome, 5)       \
    FUNCTION(Request_get_status, 3) FUNCTION(Request_get_status_all, 4)                         \
    FUNCTION(Request_get_status_any, 5) FUNCTION(Request_get_status_some, 5)                    \
    FUNCTION(Start, 1) FUNCTION(Startall, 2) FUNCTION(Request_free, 1) FUNCTION(Op_free, 1)     \
                                                                                                \
    FUNCTION(Comm_dup, 2) FUNCTION(Comm_dup_with_info, 3) FUNCTION(Comm_idup, 3)                \
    FUNCTION(Comm_idup_with_info, 4) FUNCTION(Comm_create_group, 4) FUNCTION(Comm_create, 3)    \
    FUNCTION(Comm_split, 4) FUNCTION(Comm_split_type, 5) FUNCTION(Cart_create, 6)               \
    FUNCTION(Cart_sub, 3) FUNCTION(Graph_create, 6) FUNCTION(Dist_graph_create, 9)              \
    FUNCTION(Dist_graph_create_adjacent, 10) FUNCTION(Comm_free, 1) FUNCTION(Comm_disconnect, 1) \
    FUNCTION(Comm_set_errhandler, 2)                                                            \
                                                                                                \
    MESSAGE_FUNCTIONS CALLS_IN_MPI(NAME_AND_ARITY) WITH_LARGE_COUNT(Type_create_struct, 5)      \
    FUNCTION(Comm_set_name, 2) FUNCTION(Abort, 2)                                               \
    WITH_LARGE_COUNT(Imrecv, 5) HOST_ONLY_CALLS(NAME_AND_ARITY)

#define ALL_FUNCTIONS \
    HANDLED_FUNCTIONS FUNCTION(Init, 2) FUNCTION(Init_thread, 4) FUNCTION(Finalize, 0)

#define FUNCTION(name, arity) CALL_##name,
typedef enum { ALL_FUNCTIONS FUNCTION_COUNT } mpi_function_id;
#undef FUNCTION

#define FUNCTION(name, arity) arity,
static const uint8_t ARITIES[] = {ALL_FUNCTIONS};
#undef FUNCTION

static inline bool is_collective(mpi_function_id function) { return function < CALL_Wait; }

/* Results stay right if a call of these passes us by. */
static inline bool is_only_observed(mpi_function_id function) {
    return function >= CALL_Send && function < CALL_Init;
}

static inline bool concerns_only_devices(mpi_function_id function) {
    return function > CALL_Abort && function < CALL_Init;
}

static inline bool concerns_messages(mpi_function_id function) {
    return function >= CALL_Send && function <= CALL_Mprobe;
}

static inline bool concerns_requests(mpi_function_id function) {
    return function >= CALL_Wait && function <= CALL_Op_free;
}

static inline bool waits_or_tests(mpi_function_id function) {
    return function >= CALL_Wait && function < CALL_Start;
}

static inline bool is_wait(mpi_function_id function) {
    return function >= CALL_Wait && function <= CALL_Waitsome && (function - CALL_Wait) % 2 == 0;
}

static inline bool only_gets_status(mpi_function_id function) {
    return function >= CALL_Request_get_status && function < CALL_Start;
}

static inline bool duplicates_comm(mpi_function_id function) {
    return function >= CALL_Comm_dup && function <= CALL_Comm_idup_with_info;
}

static inline bool frees_comm(mpi_function_id function) {
    return function == CALL_Comm_free || function == CALL_Comm_disconnect;
}

/* The address that the call returns to follows its arguments. */
typedef int call_handler(mpi_function_id function, const word *arguments);

static inline word caller_in(mpi_function_id function, const word *arguments) {
    return arguments[ARITIES[function]];
}

enum { MOST_BINDINGS = 4 };

/* The symbol `hccl_interposer`. drop_in/interposer.py sets its first member. */
typedef struct {
    void (*after_init)(bool is_direct); /* That is, by PMPI_Init or PMPI_Init_thread. */
    void (*after_finalize)(void);
    call_handler *hand_over; /* For a call that must get one of MPI's own requests. */
    call_handler *pass_on; /* To the next tool, or else to MPI. */
    void *_Atomic *next;   /* By function: where `pass_on` goes. */
    /* From now on the handler stands in `next`, if MPI has the function. It is not told the
       caller, and goes on by `pass_beyond`. */
    void (*divert)(mpi_function_id function, call_handler *handler);
    call_handler *pass_beyond;
    _Atomic bool takes_cuda_buffers;
    /* Calls go straight on unless they are observed, or could concern a request of ours. */
    _Atomic long request_count;
    _Atomic bool observes;
    bool has_tool; /* It must get each call as the program made it. */
    call_handler *handlers[FUNCTION_COUNT];
    /* Where MPI's Fortran bindings lie. */
    word bindings[MOST_BINDINGS][2];
    _Atomic int binding_count;
} interposer;

static inline void set_all_handlers(interposer *it, call_handler *handler) {
    for (int function = 0; function < FUNCTION_COUNT; function++) {
        it->handlers[function] = handler;
    }
}
