"""Persistent collectives for an MPI that has no sound ones."""

import weakref
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from hccl_mpi.native import entry
from hccl_mpi.runtime.session import Session


def make_restartable(session: Session, comm: MPI.Intracomm, name: str, arguments: list[Any]) -> Any:
    """Each start is a nonblocking call. MPI matches those as they start, so they get a communicator
    of their own."""
    private = entry.call_in_mpi(MPI.Comm.fromhandle(comm.handle).Dup)
    weakref.finalize(private, type(private)(private).free).atexit = False
    method: Callable[..., MPI.Request] = getattr(private, f"I{name.lower()}")
    arguments = _with_own_datatypes(arguments)
    latest: list[MPI.Request] = []  # It has the arrays of counts that mpi4py has made.

    def start() -> MPI.Request:
        latest[:] = [entry.call_in_mpi(method, *arguments)]
        return latest[0]

    return entry.make_restartable(session, start)


def _with_own_datatypes(given: Any) -> Any:
    """The program may free its own as soon as it has the request."""
    if isinstance(given, MPI.Datatype) and not given.is_predefined:
        weakref.finalize(given := given.Dup(), MPI.Datatype(given).free).atexit = False
    return type(given)(map(_with_own_datatypes, given)) if type(given) in (list, tuple) else given
