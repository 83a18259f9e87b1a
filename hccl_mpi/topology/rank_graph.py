"""The topology as one rank sees it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hccl_mpi.topology.layout import Topology


class RankGraph:
    def __init__(self, topology: "Topology", rank: int) -> None:
        self._topology = topology
        self._rank = rank
