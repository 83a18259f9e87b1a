#include "transport/shm/regions.h"

#include <stdlib.h>
#include <string.h>

#include "transport/shm/shm.h"

static bool make_room_for_region(hccl_comm *comm, int region) {
    shm_comm_state *own = shm_comm(comm);
    while (own->region_count <= region) {
        hccl_region *grown = realloc(own->regions, (own->region_count + 1) * sizeof *grown);
        if (!grown) {
            return false;
        }
        own->regions = grown;
        grown[own->region_count] = (hccl_region){calloc(comm->settings.size, sizeof(char *)), 0};
        if (!grown[own->region_count].bases) {
            return false;
        }
        own->region_count++;
    }
    return true;
}

bool hccl_set_region(hccl_comm *comm, int region, char *const *bases, size_t own_bytes) {
    engine_lock();
    bool has_room = make_room_for_region(comm, region);
    if (has_room) {
        hccl_region *entry = &shm_comm(comm)->regions[region];
        memcpy(entry->bases, bases, comm->settings.size * sizeof *bases);
        entry->own_bytes = own_bytes;
    }
    engine_unlock();
    return has_room;
}

void free_regions(hccl_comm *comm) {
    const shm_comm_state *own = shm_comm(comm);
    for (int i = 0; i < own->region_count; i++) {
        free(own->regions[i].bases);
    }
    free(own->regions);
}

bool find_region(const hccl_comm *comm, const char *address, size_t bytes, int *found) {
    const shm_comm_state *own = shm_comm(comm->owner);
    for (int i = 0; i < own->region_count; i++) {
        const hccl_region *region = &own->regions[i];
        uintptr_t offset = (uintptr_t)address - (uintptr_t)region->bases[comm->settings.rank];
        if (offset < region->own_bytes && bytes <= region->own_bytes - offset) {
            *found = i;
            return true;
        }
    }
    return false;
}
