#include "frontend/mirrors/entry.h"

#include "frontend/mirrors/collectives.h"
#include "frontend/mirrors/host_only_calls.h"
#include "frontend/mirrors/messages.h"
#include "frontend/mirrors/mirrored_call.h"

void hccl_take_device_buffers(bool is_cuda_aware) {
    mpi_knows_devices = is_cuda_aware;
    take_collectives();
    take_messages();
    if (!mpi_knows_devices) {
        take_host_only_calls();
    }
    the_interposer->takes_cuda_buffers = true;
}
