#include "state/registry.h"

hccl_registry registry;

const hccl_comm *freed_comm(uint64_t key) {
    for (size_t i = 0; i < FREED_COMMS && registry.freed[i]; i++) {
        if (registry.freed[i]->journal.key == key) {
            return registry.freed[i];
        }
    }
    return NULL;
}
