"""Pairwise exchange: n - 1 rounds with one message in each direction."""

from collections.abc import Sequence

from hccl_mpi.algorithms.group import Group
from hccl_mpi.schedule.builder import Data, Shape


def alltoall(group: Group, slices: Sequence[Data], shapes: Sequence[Shape]) -> list[Data]:
    arrived = list(slices)
    for distance in range(1, group.size):
        to, source = (group.me + distance) % group.size, (group.me - distance) % group.size
        [arrived[source]] = group.exchange([(to, slices[to])], [(source, shapes[source])])
    return arrived
