"""The parameters of each collective, as mpi4py has them.

The blocking, nonblocking and persistent methods and those of streams are all made from the
functions of this file.
"""

from collections.abc import Callable, Sequence
from typing import Any

from mpi4py import MPI

from hccl_mpi.arguments.invocation import Invocation
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.schedule.collectives import Neighborhood as N

Buffer = Any  # An array or another buffer, or a list such as [buffer, count, datatype].
Form = Callable[..., Invocation]


def Allreduce(sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM) -> Invocation:
    """Reduces all ranks' data, with the same bits on every rank."""
    return Invocation(C.ALLREDUCE, sendbuf, recvbuf, None, op)


def Reduce(sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM, root: int = 0) -> Invocation:
    """Reduces all ranks' data to the root."""
    return Invocation(C.REDUCE, sendbuf, recvbuf, None, op, root)


def Bcast(buf: Buffer, root: int = 0) -> Invocation:
    """Copies the root's data to all ranks."""
    return Invocation(C.BCAST, None, buf, root=root)


def Scatter(sendbuf: Buffer, recvbuf: Buffer, root: int = 0) -> Invocation:
    """Gives rank i the root's block i."""
    return Invocation(C.SCATTER, sendbuf, recvbuf, root=root)


def Scatterv(sendbuf: Buffer, recvbuf: Buffer, root: int = 0) -> Invocation:
    """Scatter with a count for each rank."""
    return Invocation(C.SCATTERV, sendbuf, recvbuf, root=root)


def Gather(sendbuf: Buffer, recvbuf: Buffer, root: int = 0) -> Invocation:
    """Makes rank i's data the root's block i."""
    return Invocation(C.GATHER, sendbuf, recvbuf, root=root)


def Gatherv(sendbuf: Buffer, recvbuf: Buffer, root: int = 0) -> Invocation:
    """Gather with a count for each rank."""
    return Invocation(C.GATHERV, sendbuf, recvbuf, root=root)


def Allgather(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Makes rank i's data block i on all ranks."""
    return Invocation(C.ALLGATHER, sendbuf, recvbuf)


def Allgatherv(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Allgather with a count for each rank."""
    return Invocation(C.ALLGATHERV, sendbuf, recvbuf)


def Reduce_scatter_block(sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM) -> Invocation:
    """Gives rank i the reduction of all ranks' blocks i."""
    return Invocation(C.REDUCE_SCATTER_BLOCK, sendbuf, recvbuf, None, op)


def Reduce_scatter(
    sendbuf: Buffer, recvbuf: Buffer, recvcounts: Sequence[int] | None = None, op: MPI.Op = MPI.SUM
) -> Invocation:
    """Reduce_scatter_block with a count for each rank."""
    return Invocation(C.REDUCE_SCATTER, sendbuf, recvbuf, recvcounts, op)


def Alltoall(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Makes rank i's block j rank j's block i."""
    return Invocation(C.ALLTOALL, sendbuf, recvbuf)


def Alltoallv(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Alltoall with a count for each pair of ranks."""
    return Invocation(C.ALLTOALLV, sendbuf, recvbuf)


def Alltoallw(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Alltoall with a count and a datatype for each pair of ranks."""
    return Invocation(C.ALLTOALLV, sendbuf, recvbuf, typed=True)


def AlltoAllVC(sendbuf: Buffer, counts: Any, recvbuf: Buffer) -> Invocation:
    """Alltoallv by one matrix: counts[i][j] elements go from rank i to rank j, with no gaps."""
    return Invocation(C.ALLTOALLV, sendbuf, recvbuf, counts)


def Scan(sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM) -> Invocation:
    """Gives rank i the reduction over ranks 0 to i."""
    return Invocation(C.SCAN, sendbuf, recvbuf, None, op)


def Exscan(sendbuf: Buffer, recvbuf: Buffer, op: MPI.Op = MPI.SUM) -> Invocation:
    """Gives rank i the reduction over ranks 0 to i - 1. Rank 0's output is left alone."""
    return Invocation(C.EXSCAN, sendbuf, recvbuf, None, op)


def Barrier() -> Invocation:
    """Returns once all ranks have called it."""
    return Invocation(C.BARRIER)


def Neighbor_allgather(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Makes the data of source i this rank's block i."""
    return Invocation(N.NEIGHBOR_ALLGATHER, sendbuf, recvbuf)


def Neighbor_allgatherv(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Neighbor_allgather with a count for each source."""
    return Invocation(N.NEIGHBOR_ALLGATHERV, sendbuf, recvbuf)


def Neighbor_alltoall(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Sends block i to destination i, and receives block i from source i."""
    return Invocation(N.NEIGHBOR_ALLTOALL, sendbuf, recvbuf)


def Neighbor_alltoallv(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Neighbor_alltoall with a count for each neighbour."""
    return Invocation(N.NEIGHBOR_ALLTOALLV, sendbuf, recvbuf)


def Neighbor_alltoallw(sendbuf: Buffer, recvbuf: Buffer) -> Invocation:
    """Neighbor_alltoall with a count and a datatype for each neighbour."""
    return Invocation(N.NEIGHBOR_ALLTOALLV, sendbuf, recvbuf, typed=True)


COLLECTIVES: list[Form] = [
    *(Allreduce, Reduce, Reduce_scatter_block, Reduce_scatter, Scan, Exscan),
    *(Bcast, Scatter, Scatterv, Gather, Gatherv, Allgather, Allgatherv),
    *(Alltoall, Alltoallv, Alltoallw, AlltoAllVC, Barrier),
]
NEIGHBOR_COLLECTIVES: list[Form] = [
    *(Neighbor_allgather, Neighbor_allgatherv),
    *(Neighbor_alltoall, Neighbor_alltoallv, Neighbor_alltoallw),
]
