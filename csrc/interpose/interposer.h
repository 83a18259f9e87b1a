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
    FUNCTION(Comm_set_errhandler, 2)

#define ALL_FUNCTIONS \
    HANDLED_FUNCTIONS FUNCTION(Init, 2) FUNCTION(Init_thread, 4) FUNCTION(Finalize, 0)

#define FUNCTION(name, arity) CALL_##name,
typedef enum { ALL_FUNCTIONS FUNCTION_COUNT } mpi_function_id;
#undef FUNCTION

#define FUNCTION(name, arity) arity,
static const uint8_t ARITIES[] = {ALL_FUNCTIONS};
#undef FUNCTION

static inline bool is_collective(mpi_function_id function) { return function < CALL_Wait; }

static inline bool concerns_requests(mpi_function_id function) {
    return function >= CALL_Wait && function <= CALL_Op_free;
}

static inline bool waits_or_tests(mpi_function_id function) {
    return function >= CALL_Wait && function < CALL_Start;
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

/* The symbol `hccl_interposer`. drop_in/interposer.py sets its first member. */
typedef struct {
    void (*after_init)(bool is_direct); /* That is, by PMPI_Init or PMPI_Init_thread. */
    void (*after_finalize)(void);
    call_handler *handle;
    call_handler *hand_over; /* For a call that must get one of MPI's own requests. */
    call_handler *pass_on; /* To the next tool, or else to MPI. */
    /* The waits and tests go straight on while `handle` has none to look at. */
    _Atomic long request_count;
} interposer;
