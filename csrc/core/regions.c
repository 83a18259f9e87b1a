#include "regions.h"

#include <stdlib.h>
#include <string.h>

#include "lock.h"

static bool make_room_for_region(hccl_comm *comm, int region) {
    while (comm->region_count <= region) {
        hccl_region *grown = realloc(comm->regions, (comm->region_count + 1) * sizeof *grown);
        if (!grown) {
            return false;
        }
        comm->regions = grown;
        grown[comm->region_count] = (hccl_region){calloc(comm->settings.size, sizeof(char *)), 0};
        if (!grown[comm->region_count].bases) {
            return false;
        }
        comm->region_count++;
    }
    return true;
}

bool hccl_set_region(hccl_comm *comm, int region, char *const *bases, size_t own_bytes) {
    engine_lock();
    bool has_room = make_room_for_region(comm, region);
    if (has_room) {
        memcpy(comm->regions[region].bases, bases, comm->settings.size * sizeof *bases);
        comm->regions[region].own_bytes = own_bytes;
    }
    engine_unlock();
    return has_room;
}

void free_regions(hccl_comm *comm) {
    for (int i = 0; i < comm->region_count; i++) {
        free(comm->regions[i].bases);
    }
    free(comm->regions);
}

bool find_region(const hccl_comm *comm, const char *address, size_t bytes, int *found) {
    for (int i = 0; i < comm->region_count; i++) {
        const hccl_region *region = &comm->regions[i];
        uintptr_t offset = (uintptr_t)address - (uintptr_t)region->bases[comm->settings.rank];
        if (offset < region->own_bytes && bytes <= region->own_bytes - offset) {
            *found = i;
            return true;
        }
    }
    return false;
}
