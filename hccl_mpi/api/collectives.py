"""The parameters of each collective, as mpi4py has them.

The blocking, nonblocking and persistent methods and those of streams are all made from these.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mpi4py import MPI

from hccl_mpi.arguments.invocation import Invocation
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.schedule.collectives import Neighborhood as N

Buffer = Any  # An array or another buffer, or a list such as [buffer, count, datatype].
Form = Callable[..., Invocation]
F = TypeVar("F", bound=Form)

COLLECTIVES: list[Form] = []
NEIGHBOR_COLLECTIVES: list[Form] = []


def _among(forms: list[Form]) -> Callable[[F], F]:
    def add(form: F) -> F:
        forms.append(form)
        return form

    return add


@_among(COLLECTIVES)
def Allreduce(sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM) -> Invocation:
    """Reduces all ranks' data, with the same bits on every rank."""
    return Invocation(C.ALLREDUCE, sendbuf, recvbuf, None, op)


@_among(COLLECTIVES)
def Reduce(sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM, root: int = 0) -> Invocation:
    """Reduces all ranks' data to the root."""
    return Invocation(C.REDUCE, sendbuf, recvbuf, None, op, root)


@_among(COLLECTIVES)
def Bcast(buf: Buffer, root: int = 0) -> Invocation:
    """Copies the root's data to all ranks."""
    return Invocation(C.BCAST, None, buf, root=root)


@_among(COLLECTIVES)
def Scatter(sendbuf: Buffer, recvbuf: Buffer, root: int = 0) -> Invocation:
    """Gives rank i the root's block i."""
    return Invocation(C.SCATTER, sendbuf, recvbuf, root=root)


@_among(COLLECTIVES)
def Scatterv(sendbuf: Buffer, recvbuf: Buffer, root: int = 0) -> Invocation:
    """Scatter with a count for each rank."""
    return Invocation(C.SCATTERV, sendbuf, recvbuf, root=root)


@_among(COLLECTIVES)
def Gather(sendbuf: Buffer, recvbuf: Buffer, root: int = 0) -> Invocation:
    """Makes rank i's data the root's block i."""
    return Invocation(C.GATHER, sendbuf, recvbuf, root=root)


@_among(COLLECTIVES)
def Gatherv(sendbuf: Buffer, recvbuf: Buffer, root: int = 0) -> Invocation:
    """Gather with a count for each rank."""
    return Invocation(C.GATHERV, sendbuf, recvbuf, root=root)


@_among(COLLECTIVES)
def Allgather(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Makes rank i's data block i on all ranks."""
    return Invocation(C.ALLGATHER, sendbuf, recvbuf)


@_among(COLLECTIVES)
def Allgatherv(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Allgather with a count for each rank."""
    return Invocation(C.ALLGATHERV, sendbuf, recvbuf)


@_among(COLLECTIVES)
def Reduce_scatter_block(sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM) -> Invocation:
    """Gives rank i the reduction of all ranks' blocks i."""
    return Invocation(C.REDUCE_SCATTER_BLOCK, sendbuf, recvbuf, None, op)


@_among(COLLECTIVES)
def Reduce_scatter(
    sendbuf: Buffer, recvbuf: Buffer, recvcounts: Sequence[int] | None = None, op: MPI.Op = MPI.SUM
) -> Invocation:
    """Reduce_scatter_block with a count for each rank."""
    return Invocation(C.REDUCE_SCATTER, sendbuf, recvbuf, recvcounts, op)


@_among(COLLECTIVES)
def Alltoall(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Makes rank i's block j rank j's block i."""
    return Invocation(C.ALLTOALL, sendbuf, recvbuf)


@_among(COLLECTIVES)
def Alltoallv(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Alltoall with a count for each pair of ranks."""
    return Invocation(C.ALLTOALLV, sendbuf, recvbuf)


@_among(COLLECTIVES)
def Alltoallw(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Alltoall with a count and a datatype for each pair of ranks."""
    return Invocation(C.ALLTOALLV, sendbuf, recvbuf, typed=True)


@_among(COLLECTIVES)
def AlltoAllVC(sendbuf: Buffer, counts: Any, recvbuf: Buffer) -> Invocation:
    """Alltoallv by one matrix: counts[i][j] elements go from rank i to rank j, with no gaps."""
    return Invocation(C.ALLTOALLV, sendbuf, recvbuf, counts)


@_among(COLLECTIVES)
def Scan(sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM) -> Invocation:
    """Gives rank i the reduction over ranks 0 to i."""
    return Invocation(C.SCAN, sendbuf, recvbuf, None, op)


@_among(COLLECTIVES)
def Exscan(sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM) -> Invocation:
    """Gives rank i the reduction over ranks 0 to i - 1. Rank 0's output is left alone."""
    return Invocation(C.EXSCAN, sendbuf, recvbuf, None, op)


@_among(COLLECTIVES)
def Barrier() -> Invocation:
    """Returns once all ranks have called it."""
    return Invocation(C.BARRIER)


@_among(NEIGHBOR_COLLECTIVES)
def Neighbor_allgather(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Makes the data of source i this rank's block i."""
    return Invocation(N.NEIGHBOR_ALLGATHER, sendbuf, recvbuf)


@_among(NEIGHBOR_COLLECTIVES)
def Neighbor_allgatherv(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Neighbor_allgather with a count for each source."""
    return Invocation(N.NEIGHBOR_ALLGATHERV, sendbuf, recvbuf)


@_among(NEIGHBOR_COLLECTIVES)
def Neighbor_alltoall(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Sends block i to destination i, and receives block i from source i."""
    return Invocation(N.NEIGHBOR_ALLTOALL, sendbuf, recvbuf)


@_among(NEIGHBOR_COLLECTIVES)
def Neighbor_alltoallv(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Neighbor_alltoall with a count for each neighbour."""
    return Invocation(N.NEIGHBOR_ALLTOALLV, sendbuf, recvbuf)


@_among(NEIGHBOR_COLLECTIVES)
def Neighbor_alltoallw(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Neighbor_alltoall with a count and a datatype for each neighbour."""
    return Invocation(N.NEIGHBOR_ALLTOALLV, sendbuf, recvbuf, typed=True)
