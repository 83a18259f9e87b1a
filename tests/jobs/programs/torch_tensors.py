"""CPU tensors as buffers. ci/check-torch runs it, since torch is too large for every test run."""

import torch
from mpi4py import MPI

import hccl_mpi

comm = hccl_mpi.COMM_WORLD
rank, last = comm.rank, comm.size - 1
for dtype in torch.float32, torch.int64, torch.bfloat16, torch.float16:
    values = torch.full((3, 2), rank, dtype=dtype)
    comm.Allreduce(MPI.IN_PLACE, values)
    assert (values == sum(range(comm.size))).all()
values = torch.full((3, 2), rank)
comm.Bcast(values[:, 0], last)
assert values.tolist() == [[last, rank]] * 3
assert comm.stats().calls == 5
if rank == 0:
    print(f"all passed with torch {torch.__version__}")
