#include "state/workspace.h"

#include <stdlib.h>

#include "device/pinned.h"
#include "state/lock.h"

enum { MOST_SPARES = 64 };
/* If small calls held the large spares, a large call would add another one each time. */
enum { MOST_TIMES_TOO_LARGE = 4 };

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

/* A new one replaces the largest spare that is too small, so growing calls leave none behind. */
hccl_workspace *workspace_lease(size_t bytes) {
    hccl_workspace **link = NULL;
    for (hccl_workspace **next = &pool.spares;
         *next && (*next)->bytes <= MOST_TIMES_TOO_LARGE * bytes; next = &(*next)->next) {
        link = next;
        if ((*link)->bytes >= bytes) {
            break;
        }
    }
    hccl_workspace *found = link ? *link : NULL;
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

/* A full pool gives up its smallest, which costs least to make again. */
void workspace_return(hccl_workspace *workspace) {
    hccl_workspace **link = &pool.spares;
    while (*link && (*link)->bytes < workspace->bytes) {
        link = &(*link)->next;
    }
    workspace->next = *link;
    *link = workspace;
    if (pool.spare_count < MOST_SPARES) {
        pool.spare_count++;
    } else {
        hccl_workspace *smallest = pool.spares;
        pool.spares = smallest->next;
        free(smallest);
    }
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
    for (pinned_memory *next; comm->retained_pinned; comm->retained_pinned = next) {
        next = comm->retained_pinned->next;
        return_pinned(comm->retained_pinned);
    }
}

bool copy_for_call(hccl_comm *comm, hccl_device *device, copy_direction direction,
                   const hccl_view *view, char *packed, int64_t bytes) {
    bool succeeded = true;
    if (bytes) {
        UNLOCKED_IF(device || bytes >= LONG_COPY_BYTES, comm,
                    succeeded = copy_view(device, direction, view, 0, packed, bytes));
    }
    if (!succeeded) {
        note_device_fault(comm);
    }
    return succeeded;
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
        if (!copy_for_call(comm, blocks->device, TO_HOST, &view, copy->room + offset, length)) {
            free(copy);
            return NULL;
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
