"""Prints what planning one rank's first call of each collective costs. It needs no MPI job.

The time includes grouping the ranks and selecting the executor. Rank 0 is the root and a leader, so
it has the largest plan.
"""

import argparse
import time
import tracemalloc
from itertools import count

from hccl_mpi.executors import Call
from hccl_mpi.gc_pause import collection_paused
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.selection import select
from hccl_mpi.selection.tuning import UNSIZED
from hccl_mpi.topology import Topology
from hccl_mpi.topology.partition import Partition

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--ranks", type=int, nargs="+", default=[128, 1024, 16384])
parser.add_argument("--per-host", type=int, default=8, help="ranks on each host")
parser.add_argument("--bytes", type=int, default=4 << 20, help="all blocks together")
arguments = parser.parse_args()
layer_ids = count()


def new_call(collective: Collective, size: int) -> Call:
    """Each topology numbers its layer differently, so that it finds nothing in any cache."""
    hosts = [rank // arguments.per_host for rank in range(size)]
    topology = Topology.from_layers({next(layer_ids): Partition.by_label(hosts)})
    return Call(collective, topology, 0 if collective in UNSIZED else arguments.bytes)


def cell(collective: Collective, size: int) -> str:
    with collection_paused():  # As in a job.
        call, start = new_call(collective, size), time.thread_time()
        plan = select(call).plan(0)
        seconds, call = time.thread_time() - start, new_call(collective, size)
        tracemalloc.start()
        select(call).plan(0)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return f"{seconds * 1e3:9.1f}{peak / 2**20:9.2f}{len(plan) / 2**10:9.1f}"


select(new_call(Collective.ALLREDUCE, 4 * arguments.per_host))  # It imports the executors.
print(f"{'ranks':<20}", *(f"{size:>27,}" for size in arguments.ranks))
print(f"{'':<20}", *(f"{'ms':>9}{'peak MiB':>9}{'plan KiB':>9}" for _ in arguments.ranks))
for each in Collective:
    print(f"{each.method:<20}", *(cell(each, size) for size in arguments.ranks), flush=True)
