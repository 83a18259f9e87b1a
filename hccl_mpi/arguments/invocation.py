"""A collective call, as the user made it."""

import operator
from typing import Any

from mpi4py import MPI

from hccl_mpi.errors import BadType
from hccl_mpi.records import NamedTuple
from hccl_mpi.schedule.collectives import Collective, Neighborhood


class Invocation(NamedTuple):
    """Bcast's one buffer is `recvbuf`."""

    collective: Collective | Neighborhood
    sendbuf: Any = None
    recvbuf: Any = None
    recvcounts: Any = None
    op: Any = MPI.SUM
    root: Any = 0
    typed: bool = False  # Each block has a datatype, as in Alltoallw.


def owner_in(specification: Any) -> Any:
    """The object that has the memory, in an argument such as `[array, count, datatype]`."""
    is_list = isinstance(specification, list | tuple) and specification
    return specification[0] if is_list else specification


def read_integer(name: str, given: Any) -> int:
    try:
        return operator.index(given)
    except TypeError:
        raise BadType(f"{name} is {given!r:.80}, expected an integer") from None
