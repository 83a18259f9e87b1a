#include "call/ops.h"

#include <pthread.h>
#include <stdlib.h>

#include "engine/finalize.h"
#include "mpi/calls.h"
#include "mpi/pmpi.h"

_Atomic long *watched_handles = &(_Atomic long){0};

int find_kernel_op(hccl_handle handle) {
    int op = 0;
    while (op < HCCL_OP_COUNT && hccl_constants.kernel_ops[op] != handle) {
        op++;
    }
    return op;
}

bool read_op(hccl_handle handle, int *op) {
    if ((*op = find_kernel_op(handle)) < HCCL_OP_COUNT) {
        return true;
    }
    for (int i = 0; i < 3; i++) {
        if (hccl_constants.ops_that_do_not_reduce[i] == handle) {
            return refuse(HCCL_BAD_OP, "op is MPI.%s, expected one that reduces",
                          hccl_constants.op_names[HCCL_OP_COUNT + i]);
        }
    }
    int commutes = 0;
    PMPI(Op_commutative, handle, &commutes);
    *op = commutes ? HCCL_USER_OP : HCCL_ORDERED_USER_OP;
    return true;
}

typedef struct held_op {
    hccl_handle for_mpi; /* In MPI's width. */
    int calls;
    bool was_freed;
    struct held_op *next;
} held_op;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static held_op *held_ops;

/* Needs the mutex. */
static held_op **link_to(hccl_handle handle) {
    held_op **link = &held_ops;
    while (*link && read_handle(&(*link)->for_mpi, 0) != handle) {
        link = &(*link)->next;
    }
    return link;
}

static void release_op(void *resource) {
    held_op *op = resource;
    pthread_mutex_lock(&mutex);
    bool is_last = !--op->calls;
    if (is_last) {
        *link_to(read_handle(&op->for_mpi, 0)) = op->next;
        --*watched_handles;
    }
    pthread_mutex_unlock(&mutex);
    if (is_last && op->was_freed && !hccl_has_finalized()) {
        PMPI(Op_free, &op->for_mpi);
    }
    free(is_last ? op : NULL);
}

bool hold_mpi_op(hccl_handle handle, hccl_arguments *arguments, held_resources *held) {
    pthread_mutex_lock(&mutex);
    held_op **link = link_to(handle);
    if (!*link && (*link = calloc(1, sizeof **link))) {
        write_handle(&(*link)->for_mpi, 0, handle);
        ++*watched_handles;
    }
    held_op *op = *link;
    if (op) {
        op->calls++;
    }
    pthread_mutex_unlock(&mutex);
    arguments->user_op = op;
    arguments->apply_user_op = hccl_apply_mpi_op;
    return hold(held, release_op, op);
}

bool postpone_freeing(hccl_handle handle) {
    pthread_mutex_lock(&mutex);
    held_op *op = *link_to(handle);
    if (op) {
        op->was_freed = true;
    }
    pthread_mutex_unlock(&mutex);
    return op;
}
