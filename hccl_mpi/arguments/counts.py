"""Calls whose counts must be worked out before they can be checked."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from hccl_mpi.arguments.buffer_spec import even_blocks, is_in_place
from hccl_mpi.arguments.calls import Invocation, check_call
from hccl_mpi.errors import BadValue
from hccl_mpi.result_codes import Fallback
from hccl_mpi.schedule.collectives import Collective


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


def _with_counts(name: str, specification: Any, counts: list[int]) -> Any:
    if is_in_place(specification):
        return specification
    if not isinstance(specification, list | tuple):
        return [specification, counts]
    if len(specification) != 2:
        raise BadValue(f"{name} has {len(specification)} items, expected [buffer, datatype]")
    return [specification[0], counts, specification[1]]


def with_recvcounts(call: Invocation, size: int, run: Callable[[Invocation], None]) -> Invocation:
    """Without recvcounts, Reduce_scatter gathers the lengths of all outputs, as mpi4py does."""
    if is_in_place(call.sendbuf):
        raise BadValue("recvcounts is None, expected a count for each rank in an in-place call")
    with suppress(Fallback):  # All that can be checked before the counts travel.
        check_call(Invocation(Collective.ALLREDUCE, None, call.recvbuf, op=call.op), 0, size)
    even_blocks("sendbuf", call.sendbuf, writable=False)
    counts = np.empty(size, np.int64)
    own = np.array(even_blocks("recvbuf", call.recvbuf, writable=True).units, np.int64)
    run(Invocation(Collective.ALLGATHER, own, counts))
    return call._replace(recvcounts=counts)
