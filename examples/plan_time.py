"""Times the planning of one rank's 4 MiB call on many hosts of 8 ranks. It needs no MPI job."""

import time

from hccl_mpi.executors import Call
from hccl_mpi.schedule.collectives import Collective, collective_named
from hccl_mpi.selection import select
from hccl_mpi.topology import Topology

SIZES = (512, 4096, 40960)


def plan_seconds(collective: Collective, size: int) -> float:
    """Rank 0 is the root and a leader, so it has the largest plan."""
    topology = Topology.from_hosts(rank // 8 for rank in range(size))
    start = time.perf_counter()
    select(Call(collective, topology, 4 << 20)).plan(0)
    return time.perf_counter() - start


print(f"{'ranks':<22}", *(f"{size:>8}" for size in SIZES))
for name in ("Allreduce", "Bcast", "Allgather", "Reduce_scatter_block", "Alltoall"):
    seconds = [plan_seconds(collective_named(name), size) for size in SIZES]
    print(f"{name:<22}", *(f"{each:8.3f}" for each in seconds))
