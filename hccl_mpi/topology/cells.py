"""The levels inside a host."""

from functools import lru_cache
from math import isqrt

from hccl_mpi.topology.partition import Partition
from hccl_mpi.topology.topology import Topology

LARGEST_CELL = 16


@lru_cache(maxsize=16)
def partitions_inside_hosts(topology: Topology) -> tuple[Partition, ...]:
    """Cells, which keep a rank of a large die from talking to all the others, and then dies.
    Either is left out where it would not help."""
    dies, found = topology.die_partition, []
    if max(dies.sizes) > LARGEST_CELL:
        cells: dict[int, tuple[int, int]] = {}
        for die, ranks in enumerate(dies.groups):
            count = isqrt(len(ranks))
            cells |= {rank: (die, at * count // len(ranks)) for at, rank in enumerate(ranks)}
        found.append(Partition.by_label(map(cells.__getitem__, range(topology.size))))
    if topology.host_count < len(dies) < topology.size:
        found.append(dies)
    return tuple(found)
