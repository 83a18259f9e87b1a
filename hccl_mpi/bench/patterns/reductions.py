"""Allreduce with ops and types beyond the arithmetic of plain numbers."""

from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.bench.patterns.snippet import Pattern, Position, Snippet, blank, values

PAIR = np.dtype([("value", "f8"), ("rank", "i4")], align=True)


def maxloc(place: Position, count: int) -> Snippet:
    own, best = np.zeros(count, PAIR), blank(count, PAIR)
    own["value"], own["rank"] = values(place.rank, count), place.rank
    send, receive = [own, MPI.DOUBLE_INT], [best, MPI.DOUBLE_INT]
    return Snippet(
        lambda comm: comm.Allreduce(send, receive, MPI.MAXLOC), own.nbytes, [own], [best]
    )


def _larger_magnitude(given: Any, total: Any, _: MPI.Datatype) -> None:
    result = np.frombuffer(total)
    np.maximum(np.abs(np.frombuffer(given)), np.abs(result), out=result)


def users_op(place: Position, count: int) -> Snippet:
    own, largest = values(place.rank, count), blank(count)
    op = place.keep(MPI.Op.Create(_larger_magnitude, commute=True))
    return Snippet(lambda comm: comm.Allreduce(own, largest, op), own.nbytes, [own], [largest])


def long_double(place: Position, count: int) -> Snippet:
    own, total = values(place.rank, count, np.longdouble), blank(count, np.longdouble)
    # The least fraction that all sums keep. A detour through double would lose it.
    own += np.finfo(own.dtype).eps * (1 << 12 + place.size.bit_length())
    return Snippet(lambda comm: comm.Allreduce(own, total), own.nbytes, [own], [total])


PATTERNS = (
    Pattern("Allreduce", "MAXLOC", maxloc, (4, 65536)),
    Pattern("Allreduce", "user's op", users_op, (4, 131072)),
    Pattern("Allreduce", "long double", long_double, (4, 65536)),
)
