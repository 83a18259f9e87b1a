"""Trains a small classifier with DDP. Start it in either way:

torchrun --nproc-per-node 4 examples/torch_training.py
mpirun -n 4 python examples/torch_training.py
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import hccl_mpi.torch  # noqa: F401

dist.init_process_group("hccl_mpi")

torch.manual_seed(0)
centres = torch.randn(10, 32)
model = DistributedDataParallel(nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

torch.manual_seed(1 + dist.get_rank())  # Each rank draws its own samples.
for step in range(1, 101):
    labels = torch.randint(10, (64,))
    scores = model(centres[labels] + torch.randn(64, 32))
    optimizer.zero_grad()
    nn.functional.cross_entropy(scores, labels).backward()
    optimizer.step()
    if step % 25 == 0:
        accuracy = (scores.argmax(1) == labels).float().mean()
        dist.all_reduce(accuracy, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"step {step}: {accuracy:.0%} right")

dist.destroy_process_group()
