"""Real arrays on real streams, on both paths. These need a GPU."""

import cupy
import pytest
import torch
from mpi4py import MPI

import hccl_mpi

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
DEVICE = RANK % torch.cuda.device_count()
TOTAL = SIZE * (SIZE + 1) // 2
LENGTHS = [10, 1 << 23]


@pytest.fixture(scope="module", params=["staged", "direct"])
def comm(request):
    return hccl_mpi.Comm(MPI.COMM_WORLD.Dup(), gpu_path=request.param)


@pytest.mark.parametrize("length", LENGTHS)
def test_cupy_on_a_busy_stream(comm, length):
    with cupy.cuda.Device(DEVICE), cupy.cuda.Stream(non_blocking=True):
        values, ballast = cupy.zeros(length), cupy.ones(1 << 24)
        for _ in range(200):
            cupy.sin(ballast, out=ballast)
        values += RANK + 1
        comm.Allreduce(MPI.IN_PLACE, values)
        assert bool((values == TOTAL).all())


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_torch_on_a_busy_stream(comm, dtype, length):
    with torch.cuda.device(DEVICE), torch.cuda.stream(torch.cuda.Stream()):
        values = torch.zeros(length, dtype=dtype, device="cuda")
        ballast = torch.ones(1 << 24, device="cuda")
        for _ in range(200):
            ballast.sin_()
        values += RANK + 1
        comm.Allreduce(MPI.IN_PLACE, values)
        assert bool((values == TOTAL).all())
