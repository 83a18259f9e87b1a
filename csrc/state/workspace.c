#include "state/workspace.h"

#include <stdlib.h>

#include "state/lock.h"

enum { MOST_SPARES = 64 };

static struct {
    hccl_workspace *spares; /* The smallest first. */
    int spare_count;
} pool;

static hccl_workspace *allocate(size_t bytes) {
    hccl_workspace *made = aligned_alloc(HCCL_ALIGNMENT, sizeof *made + aligned(bytes));
    if (made) {
        made->bytes = bytes;
    }
    return made;
}

/* A new one replaces the largest spare, so there are never more than were in use at one time. */
hccl_workspace *workspace_lease(size_t bytes) {
    hccl_workspace **link = &pool.spares;
    while (*link && (*link)->bytes < bytes && (*link)->next) {
        link = &(*link)->next;
    }
    hccl_workspace *found = *link;
    if (found) {
        *link = found->next;
        pool.spare_count--;
        if (found->bytes >= bytes) {
            return found;
        }
        free(found);
    }
    return allocate(bytes);
}

void workspace_return(hccl_workspace *workspace) {
    if (pool.spare_count == MOST_SPARES) {
        free(workspace);
        return;
    }
    hccl_workspace **link = &pool.spares;
    while (*link && (*link)->bytes < workspace->bytes) {
        link = &(*link)->next;
    }
    workspace->next = *link;
    *link = workspace;
    pool.spare_count++;
}

void workspace_retain(hccl_comm *comm, hccl_workspace *workspace) {
    if (workspace) {
        workspace->next = comm->retained;
        comm->retained = workspace;
    }
}

void workspace_free_retained(hccl_comm *comm) {
    for (hccl_workspace *next; comm->retained; comm->retained = next) {
        next = comm->retained->next;
        free(comm->retained);
    }
}

/* A buffer of one block may have a table of all ranks' lengths. */
static int64_t own_length(const hccl_blocks *blocks, int block) {
    return blocks->count == 1 && !blocks->offsets ? blocks->length : block_length(blocks, block);
}

hccl_workspace *copy_blocks(hccl_comm *comm, hccl_blocks *blocks) {
    size_t table = aligned(blocks->count * sizeof(int64_t)), bytes = table;
    for (int block = 0; block < blocks->count; block++) {
        bytes += own_length(blocks, block);
    }
    hccl_workspace *copy = allocate(bytes);
    if (!copy) {
        return NULL;
    }
    int64_t *offsets = (int64_t *)copy->room, offset = table;
    for (int block = 0; block < blocks->count; offset += own_length(blocks, block++)) {
        hccl_view view = block_view(blocks, block);
        offsets[block] = offset;
        int64_t length = own_length(blocks, block);
        if (length) {
            UNLOCKED_COPY(comm, length, hccl_gather(&view, 0, copy->room + offset, length));
        }
    }
    *blocks = (hccl_blocks){
        .base = copy->room,
        .offset = table,
        .length = blocks->length,
        .offsets = blocks->count > 1 ? offsets : NULL,
        .lengths = blocks->lengths,
        .count = blocks->count,
    };
    return copy;
}
