"""mpi4py as it is without this library, for MPI's side of a comparison."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mpi4py import MPI

from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.api.messages import mpi4pys_own
from hccl_mpi.native import lib

PlainComm: type[MPI.Intracomm] = type("PlainComm", (MPI.Intracomm,), mpi4pys_own[MPI.Comm])
# Its methods take any request.
_PlainRequest = type(
    "PlainRequest", (MPI.Prequest,), mpi4pys_own[MPI.Request] | mpi4pys_own[MPI.Prequest]
)


def is_plain(comm: MPI.Comm) -> bool:
    return not isinstance(comm, BaseComm)


def request_class(*, plain: bool) -> Any:
    """Where a side takes its waits from, as in `request_class(...).Wait(request)`."""
    return _PlainRequest if plain else MPI.Prequest


@contextmanager
def unobserved() -> Iterator[None]:
    """Collective. Calls go straight on to MPI."""
    was_observing = lib.hccl_observe_calls(False)
    try:
        yield
    finally:
        lib.hccl_observe_calls(was_observing)
