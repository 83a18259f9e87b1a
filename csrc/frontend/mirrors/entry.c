#include "frontend/mirrors/entry.h"

#include "frontend/mirrors/collectives.h"
#include "frontend/mirrors/host_only_calls.h"
#include "frontend/mirrors/messages.h"

void hccl_take_device_buffers(bool mpi_knows_devices) {
    take_collectives();
    take_messages(mpi_knows_devices);
    if (!mpi_knows_devices) {
        take_host_only_calls();
    }
    the_interposer->takes_cuda_buffers = true;
}
