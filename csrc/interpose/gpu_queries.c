/* The functions by which libraries ask whether MPI takes pointers to a GPU's memory. */
#include "interpose/linking.h"

enum { MPIX_GPU_SUPPORT_CUDA = 0 };

EXPORTED int MPIX_Query_cuda_support(void) {
    int (*mpis_own)(void) = mpi_symbol(__func__);
    return hccl_interposer.takes_cuda_buffers || (mpis_own && mpis_own());
}

EXPORTED int MPIX_GPU_query_support(int kind, int *is_supported) {
    int (*mpis_own)(int, int *) = mpi_symbol(__func__);
    *is_supported = kind == MPIX_GPU_SUPPORT_CUDA && hccl_interposer.takes_cuda_buffers;
    return *is_supported || !mpis_own ? 0 : mpis_own(kind, is_supported);
}
