#include "fabric.h"

#include <stdlib.h>

#include "contexts.h"
#include "finalize.h"
#include "lock.h"
#include "shm_segments.h"

static hccl_fabric *_Atomic fabrics;

hccl_fabric *all_fabrics(void) { return fabrics; }

hccl_fabric *hccl_add_fabric(hccl_handle data, hccl_handle control, int tag_bits, bool joins_jobs) {
    int long_bits = smaller(MOST_LONG_CONTEXT_BITS, tag_bits - 8);
    size_t contexts = SHORT_CONTEXTS + (1 << long_bits);
    hccl_fabric *fabric = calloc(1, sizeof *fabric + contexts * sizeof *fabric->contexts);
    if (!fabric) {
        return NULL;
    }
    fabric->data = data;
    fabric->control = control;
    fabric->tag_bits = tag_bits;
    fabric->joins_jobs = joins_jobs;
    fabric->long_context_bits = long_bits;
    engine_lock();
    bool ready = fabrics || prepare_finalize();
    fabric->next = fabrics;
    fabrics = fabric;
    engine_unlock();
    return ready ? fabric : NULL;
}

void hccl_leave_fabric(hccl_fabric *fabric) {
    engine_lock();
    detach_segments(fabric);
    enter_last_barrier(fabric);
    engine_unlock();
}
