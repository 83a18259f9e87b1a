/* Calls any function of MPI's, past the interposer. Each argument must be an int, a pointer or an
   `hccl_handle`: each takes one register or stack slot, however wide MPI's handles are. */
#pragma once

#include "mpi/library.h"

#define REQUIRED_MPI_FUNCTIONS(X) \
    X(Abort) X(Add_error_code) X(Add_error_string) X(Bcast) X(Cancel) X(Cart_shift) \
    X(Cartdim_get) X(Comm_call_errhandler) X(Comm_create_keyval) X(Comm_dup) X(Comm_free) \
    X(Comm_get_errhandler) X(Comm_get_name) X(Comm_group) X(Comm_remote_group) X(Comm_set_attr) \
    X(Comm_size) X(Comm_test_inter) X(Dist_graph_neighbors) X(Dist_graph_neighbors_count) \
    X(Errhandler_free) X(Get_count) X(Graph_neighbors) X(Graph_neighbors_count) \
    X(Grequest_complete) X(Grequest_start) X(Group_free) X(Group_size) X(Group_translate_ranks) \
    X(Iallreduce) X(Improbe) X(Imrecv) X(Iprobe) X(Irecv) X(Isend) X(Issend) X(Mrecv) \
    X(Op_commutative) X(Op_free) X(Pack) X(Pack_size) X(Reduce_local) X(Request_free) \
    X(Status_set_cancelled) X(Status_set_elements) X(Get_elements_x) X(Test) \
    X(Topo_test) X(Type_contiguous) X(Type_create_keyval) X(Type_free) \
    X(Type_get_contents) X(Type_get_envelope) X(Type_get_extent_x) \
    X(Type_get_name) X(Type_get_true_extent_x) X(Type_set_attr) X(Type_size_x) \
    X(Comm_rank) X(Comm_remote_size) X(Error_class) X(Request_get_status) X(Test_cancelled)
#define OPTIONAL_MPI_FUNCTIONS(X) X(Type_get_envelope_c) X(Type_get_contents_c)

#define DECLARE_MPI_FUNCTION(name) int (*name)();
extern struct mpi_functions {
    REQUIRED_MPI_FUNCTIONS(DECLARE_MPI_FUNCTION)
    OPTIONAL_MPI_FUNCTIONS(DECLARE_MPI_FUNCTION)
} mpi_functions;

#define PMPI(name, ...) mpi_functions.name(__VA_ARGS__)

/* Handles in MPI's own width: one that it was given as an argument, and those in an array. */
static inline hccl_handle as_handle(uintptr_t argument) {
    return mpi.handle_bytes == sizeof(int) ? (hccl_handle)(int)argument : argument;
}

static inline hccl_handle read_handle(const void *array, int index) {
    int narrow;
    hccl_handle wide;
    const char *at = (const char *)array + index * mpi.handle_bytes;
    if (mpi.handle_bytes == sizeof narrow) {
        __builtin_memcpy(&narrow, at, sizeof narrow);
        return narrow;
    }
    __builtin_memcpy(&wide, at, sizeof wide);
    return wide;
}

static inline void write_handle(void *array, int index, hccl_handle handle) {
    char *at = (char *)array + index * mpi.handle_bytes;
    mpi.handle_bytes == sizeof(int) ? __builtin_memcpy(at, &(int){handle}, sizeof(int))
                                    : __builtin_memcpy(at, &handle, sizeof handle);
}

/* Puts it in MPI's width, for a function that takes its address. */
static inline void *narrow(hccl_handle *handle) {
    write_handle(handle, 0, *handle);
    return handle;
}
