/* Lets MPI's own calls take buffers on a device. It lies between the other front ends and MPI, so
   it sees every message and every call that is handed over, in whichever way that is made. */
#pragma once

#include <stdbool.h>

/* Call it once, after hccl_take_mpi_calls, and only on a host with devices. */
void hccl_take_device_buffers(bool is_cuda_aware);
