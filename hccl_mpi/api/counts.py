"""Calls whose counts must be worked out before they can be checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.cuda_arrays import is_on_cuda
from hccl_mpi.arguments.invocation import Invocation, owner_in
from hccl_mpi.arguments.memory import is_on_device
from hccl_mpi.errors import BadType, BadValue
from hccl_mpi.native import entry
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.collectives import Collective


@contextmanager
def named_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (BadType, BadValue) as error:
        error.message = f"{name}: {error.message.removeprefix('Alltoallv: ')}"
        raise


def as_alltoallv(call: Invocation, rank: int, size: int) -> Invocation:
    """AlltoAllVC's matrix, which travels as `recvcounts`, becomes this rank's row and column."""
    try:
        matrix = np.asarray(call.recvcounts)
    except ValueError:
        matrix = np.empty(0)
    if matrix.shape not in ((size, size), (size * size,)) or matrix.dtype.kind not in "iu":
        raise BadValue(
            f"counts has shape {matrix.shape} and dtype {matrix.dtype}, "
            f"expected {size} by {size} integers"
        )
    matrix = matrix.reshape(size, size)
    sendbuf = _with_counts("sendbuf", call.sendbuf, matrix[rank].tolist())
    recvbuf = _with_counts("recvbuf", call.recvbuf, matrix[:, rank].tolist())
    return Invocation(Collective.ALLTOALLV, sendbuf, recvbuf)


def _is_in_place(specification: Any) -> bool:
    return specification is None or owner_in(specification) is MPI.IN_PLACE


def _with_counts(name: str, specification: Any, counts: list[int]) -> Any:
    if _is_in_place(specification):
        return specification
    if not isinstance(specification, list | tuple):
        return [specification, counts]
    if len(specification) != 2:
        raise BadValue(f"{name} has {len(specification)} items, expected [buffer, datatype]")
    return [specification[0], counts, specification[1]]


def gather_recvcounts(session: Session, call: Invocation) -> Any:
    """Without recvcounts, Reduce_scatter gathers the lengths of all outputs, as mpi4py does. With
    memory that only MPI can take, that is left to mpi4py."""
    if is_on_device(owner := owner_in(call.sendbuf)) and not is_on_cuda(owner):
        return None
    with named_errors("Reduce_scatter"):
        if _is_in_place(call.sendbuf):
            raise BadValue("recvcounts is None, expected a count for each rank in an in-place call")
        # All that can be checked before the counts travel.
        entry.bind(session, None, None, 0, *call._replace(collective=Collective.SCAN, sendbuf=None))
        entry.bind_buffer(session, "sendbuf", call.sendbuf, False)
        _, own, _, _ = entry.bind_buffer(session, "recvbuf", call.recvbuf, True)
    counts = np.empty(session.size, np.int64)
    session.bind(Invocation(Collective.ALLGATHER, np.array(own, np.int64), counts)).run()
    return counts
