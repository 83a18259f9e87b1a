"""`comm.topology` is an int in mpi4py and the rank graph here, so it is both."""

from typing import TYPE_CHECKING, Any, Self

from hccl_mpi.topology.rank_graph import RankGraph

if TYPE_CHECKING:
    from hccl_mpi.topology.layout import Topology


class NumberedRankGraph(RankGraph, int):
    def __new__(cls, topology: "Topology", rank: int, number: int) -> Self:
        return int.__new__(cls, number)

    def __init__(self, topology: "Topology", rank: int, number: int) -> None:
        super().__init__(topology, rank)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._topology, self._rank, int(self))
