"""Halves every slice and moves the halves at once, each its own way.

The double ring sends them round in opposite directions. The split link sends one over shared
memory and one over point-to-point, as HCCL splits a transfer over HCCS and SIO.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from hccl_mpi.algorithms import mesh, ring
from hccl_mpi.algorithms.compose import Allgather, ReduceScatter
from hccl_mpi.algorithms.group import Group, join, split
from hccl_mpi.records import NamedTuple
from hccl_mpi.schedule.builder import Data, Shape

T = TypeVar("T")


class TwoWay(NamedTuple):
    one_way_reduce_scatter: ReduceScatter
    one_way_allgather: Allgather
    second_way: Callable[[Group], Group]

    def reduce_scatter(self, group: Group, slices: Sequence[Data]) -> Data:
        branches = [
            partial(self.one_way_reduce_scatter, way, _halves(group, slices, way, half))
            for half, way in enumerate((group, self.second_way(group)))
        ]
        return join(group.schedule.together(*branches))

    def allgather(self, group: Group, mine: Data, shapes: Sequence[Shape]) -> list[Data]:
        def gather(way: Group, half: int) -> dict[int, Data]:
            like = _halves(group, shapes, way, half)
            halves = self.one_way_allgather(way, split(mine, 2)[half], like)
            return dict(zip(way.ranks, halves, strict=True))

        first, second = group.schedule.together(
            partial(gather, group, 0), partial(gather, self.second_way(group), 1)
        )
        return [first[rank] + second[rank] for rank in group.ranks]


def _halves(group: Group, slices: Sequence[Sequence[T]], way: Group, half: int) -> list[list[T]]:
    by_rank = dict(zip(group.ranks, slices, strict=True))
    return [split(by_rank[rank], 2)[half] for rank in way.ranks]


double_ring = TwoWay(
    ring.reduce_scatter, ring.allgather, lambda group: group.subgroup(range(0, -group.size, -1))
)
split_link = TwoWay(
    mesh.reduce_scatter, mesh.allgather, lambda group: Group(group.schedule, group.ranks, True)
)
