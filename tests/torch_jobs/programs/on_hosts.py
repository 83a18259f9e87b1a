"""One of these runs on each host of ci/cluster, and forks its ranks. It prints their exit codes.

usage: on_hosts.py HOST_OF_EACH_RANK
"""

import os
import signal
import sys

import torch
import torch.distributed as dist
from starts import exit_codes

import hccl_mpi.torch  # noqa: F401

HOSTS = sys.argv[1]
RANKS = [rank for rank, host in enumerate(HOSTS) if host == os.environ["PMI_RANK"]]


def work(local_rank):
    if ending == "kill":  # There a send to a dead process never returns, and on UCX it crashes.
        os.environ["MPIR_CVAR_CH4_NETMOD"] = "ofi"
    rank, size = RANKS[local_rank], len(HOSTS)
    dist.init_process_group("hccl_mpi", f"tcp://10.77.0.1:{port}", rank=rank, world_size=size)
    from mpi4py import MPI

    from hccl_mpi.runtime.faults import lost_ranks

    assert MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).allgather(rank) == RANKS
    dist.all_reduce(total := torch.full((99999,), rank))
    assert total.eq(sum(range(size))).all()
    if ending == "success":
        return
    dist.barrier()
    if rank == 1:
        sys.exit(3) if ending == "exit" else os.kill(os.getpid(), signal.SIGKILL)
    lost_ranks.SILENCE_MEANS_DEATH = 3
    dist.all_reduce(total)


for number, ending in enumerate(["success", "exit", "kill"]):
    port = 29500 + number
    for rank, code in zip(RANKS, exit_codes(work, len(RANKS)), strict=True):
        sys.stdout.write(f"{ending} {rank} {code}\n")
        sys.stdout.flush()
