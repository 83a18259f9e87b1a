#include "state/registry.h"

hccl_registry registry;

const comm_remains *freed_comm(uint64_t key) {
    for (size_t i = 0; i < FREED_COMMS && registry.freed[i]; i++) {
        if (registry.freed[i]->key == key) {
            return registry.freed[i];
        }
    }
    return NULL;
}
