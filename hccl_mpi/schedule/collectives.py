"""The collectives, and which blocks each rank reads and writes in them.

A buffer is one *block* (Allreduce, Reduce, Bcast, the scans, Barrier) or has one block per rank.
Blocks keep their number everywhere: the input of Allgather on rank 3 is block 3.
"""

from collections.abc import Sequence
from enum import IntEnum

from hccl_mpi.problems import Problem


class Collective(IntEnum):
    """In the order of `hccl_collective` in csrc/core/hccl.h."""

    ALLREDUCE = 0
    REDUCE = 1
    BCAST = 2
    SCATTER = 3
    SCATTERV = 4
    GATHER = 5
    GATHERV = 6
    ALLGATHER = 7
    ALLGATHERV = 8
    REDUCE_SCATTER_BLOCK = 9
    REDUCE_SCATTER = 10
    ALLTOALL = 11
    ALLTOALLV = 12
    SCAN = 13
    EXSCAN = 14
    BARRIER = 15

    @property
    def method(self) -> str:
        """The name of mpi4py's method."""
        return self.name.capitalize()


class Neighborhood(IntEnum):
    """These go on in `hccl_collective`. Each has one schedule, and so no executors."""

    NEIGHBOR_ALLGATHER = 16
    NEIGHBOR_ALLGATHERV = 17
    NEIGHBOR_ALLTOALL = 18
    NEIGHBOR_ALLTOALLV = 19

    @property
    def method(self) -> str:
        return self.name.capitalize()

    @property
    def gathers(self) -> bool:
        return self < Neighborhood.NEIGHBOR_ALLTOALL

    @property
    def has_counts(self) -> bool:
        return self.name.endswith("V")


class Batch(IntEnum):
    """And these: batches of transfers, by the method that makes them."""

    BATCH_SEND_RECV = 20
    EXCHANGE = 21

    @property
    def method(self) -> str:
        return self.name.lower()


CallKind = Collective | Neighborhood | Batch
CALL_KINDS: tuple[CallKind, ...] = (*Collective, *Neighborhood, *Batch)

_C = Collective
ROOTED = frozenset({_C.REDUCE, _C.BCAST, _C.SCATTER, _C.SCATTERV, _C.GATHER, _C.GATHERV})
REDUCING = frozenset(
    {_C.ALLREDUCE, _C.REDUCE, _C.REDUCE_SCATTER_BLOCK, _C.REDUCE_SCATTER, _C.SCAN, _C.EXSCAN}
)
ALLGATHERS = (_C.ALLGATHER, _C.ALLGATHERV)
REDUCE_SCATTERS = (_C.REDUCE_SCATTER_BLOCK, _C.REDUCE_SCATTER)
SCANS = (_C.SCAN, _C.EXSCAN)
SINGLE_BLOCK = frozenset({_C.ALLREDUCE, _C.REDUCE, _C.BCAST, _C.SCAN, _C.EXSCAN, _C.BARRIER})
# Blocks differ in length, and every rank knows all the lengths.
SHARED_COUNTS = frozenset({_C.ALLGATHERV, _C.REDUCE_SCATTER})
# Only a block's two ends know its length. So it travels directly, whole (one part) and alone in
# its message, and the choice of executor cannot depend on the size.
PAIR_COUNTS = frozenset({_C.SCATTERV, _C.GATHERV, _C.ALLTOALLV})


def collective_named(name: str) -> Collective:
    """By the name of mpi4py's method, in any letter case."""
    try:
        return Collective[str(name).strip().upper()]
    except KeyError:
        known = ", ".join(collective.method for collective in Collective)
        raise Problem(f"collective is {name!r}, expected one of {known}") from None


def block_count(collective: Collective, size: int) -> int:
    return 1 if collective in SINGLE_BLOCK else size


def input_blocks(collective: Collective, rank: int, size: int, root: int) -> Sequence[int]:
    if collective in (_C.BCAST, _C.SCATTER, _C.SCATTERV) and rank != root:
        return range(0)
    if collective in (_C.GATHER, _C.GATHERV, _C.ALLGATHER, _C.ALLGATHERV):
        return range(rank, rank + 1)
    return range(block_count(collective, size))


def output_blocks(collective: Collective, rank: int, size: int, root: int) -> Sequence[int]:
    if collective in (_C.REDUCE, _C.GATHER, _C.GATHERV) and rank != root:
        return range(0)
    if collective is _C.EXSCAN and rank == 0:
        return range(0)
    if collective in (_C.SCATTER, _C.SCATTERV, _C.REDUCE_SCATTER_BLOCK, _C.REDUCE_SCATTER):
        return range(rank, rank + 1)
    return range(block_count(collective, size))
