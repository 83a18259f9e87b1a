"""The collectives, and which blocks each rank reads and writes in them.

A buffer is one *block* (Allreduce, Reduce, Bcast, the scans, Barrier) or has one block per rank.
Blocks keep their number everywhere: the input of Allgather on rank 3 is block 3.
"""

from collections.abc import Sequence
from enum import IntEnum

from hccl_mpi.native import lib
from hccl_mpi.result_codes import InputError


class _Kind(IntEnum):
    @property
    def method(self) -> str:
        """The name of its method. Those that mpi4py lacks are in lower case."""
        return (
            self.name.lower() if isinstance(self, Batch | UserDefined) else self.name.capitalize()
        )


class Collective(_Kind):
    """Those that have executors."""

    ALLREDUCE = lib.HCCL_ALLREDUCE
    REDUCE = lib.HCCL_REDUCE
    BCAST = lib.HCCL_BCAST
    SCATTER = lib.HCCL_SCATTER
    SCATTERV = lib.HCCL_SCATTERV
    GATHER = lib.HCCL_GATHER
    GATHERV = lib.HCCL_GATHERV
    ALLGATHER = lib.HCCL_ALLGATHER
    ALLGATHERV = lib.HCCL_ALLGATHERV
    REDUCE_SCATTER_BLOCK = lib.HCCL_REDUCE_SCATTER_BLOCK
    REDUCE_SCATTER = lib.HCCL_REDUCE_SCATTER
    ALLTOALL = lib.HCCL_ALLTOALL
    ALLTOALLV = lib.HCCL_ALLTOALLV
    SCAN = lib.HCCL_SCAN
    EXSCAN = lib.HCCL_EXSCAN
    BARRIER = lib.HCCL_BARRIER


class Neighborhood(_Kind):
    """Each of these has one schedule, and so no executors."""

    NEIGHBOR_ALLGATHER = lib.HCCL_NEIGHBOR_ALLGATHER
    NEIGHBOR_ALLGATHERV = lib.HCCL_NEIGHBOR_ALLGATHERV
    NEIGHBOR_ALLTOALL = lib.HCCL_NEIGHBOR_ALLTOALL
    NEIGHBOR_ALLTOALLV = lib.HCCL_NEIGHBOR_ALLTOALLV

    @property
    def gathers(self) -> bool:
        return self < Neighborhood.NEIGHBOR_ALLTOALL


class Batch(_Kind):
    """Batches of transfers, by the method that makes them."""

    BATCH_SEND_RECV = lib.HCCL_BATCH_SEND_RECV
    EXCHANGE = lib.HCCL_EXCHANGE


class UserDefined(_Kind):
    """A user's operator has the buffers of an Allreduce, and a schedule of its own."""

    OPERATOR = lib.HCCL_OPERATOR


CallKind = Collective | Neighborhood | Batch | UserDefined
_KINDS: list[CallKind] = [*Collective, *Neighborhood, *Batch, *UserDefined]
CALL_KINDS = {int(kind): kind for kind in _KINDS}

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
        raise InputError(f"collective is {name!r}, expected one of {known}") from None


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
