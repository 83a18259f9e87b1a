/* MPI's ops, by their handles. */
#pragma once

#include "call/held_resources.h"

/* HCCL_OP_COUNT for an op that has no kernels. */
int find_kernel_op(hccl_handle handle);
/* Gives the op's code in a signature, or refuses one that does not reduce. */
bool read_op(hccl_handle handle, int *op);

/* Makes the call apply a user's op through MPI, and keeps the op from being freed meanwhile. */
bool hold_mpi_op(hccl_handle handle, hccl_arguments *arguments, held_resources *held);
/* If a call holds the op, returns true and frees it after the last such one. */
bool postpone_freeing(hccl_handle op);

/* Counts the ops that are held and the requests that MPI's handles stand for. While it is 0, the
   interposer passes waits, tests and MPI_Op_free straight on. */
extern _Atomic long *watched_handles;
