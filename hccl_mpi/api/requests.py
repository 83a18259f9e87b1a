"""Requests are mpi4py's own objects. Its calls of MPI's waits, tests and starts come to
csrc/frontend/pmpi, and its methods are wrapped here so that they raise our full errors."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from typing import Any

from mpi4py import MPI

from hccl_mpi.native import entry
from hccl_mpi.runtime.session import Session


def wrap_mpi4pys_methods() -> None:
    for cls in MPI.Request, MPI.Prequest:
        for name in list(vars(cls)):
            if name.lower().startswith(("wait", "test", "get_status", "start")):
                _wrap(cls, name)
    _wrap(MPI.Comm, "Set_errhandler")  # To tell the program's calls from mpi4py's own.


def _wrap(cls: type, name: str) -> None:
    method = vars(cls)[name]
    function = getattr(method, "__func__", method)
    wrapper = update_wrapper(entry.wrap_method(function), function)
    entry.set_class_attribute(cls, name, wrapper if function is method else classmethod(wrapper))


def init_on_duplicate(
    session: Session, comm: MPI.Intracomm, name: str, arguments: list[Any]
) -> Any:
    """For calls that MPI would match as they start: Intel MPI's persistent ones, and the
    nonblocking ones that stand in on an MPI with no persistent collectives."""
    plain = MPI.Topocomm if isinstance(comm, MPI.Topocomm) else MPI.Intracomm
    private = entry.call_in_mpi(plain(comm).Dup)
    weakref.finalize(private, plain(private).free).atexit = False
    with suppress(NotImplementedError):
        return entry.call_in_mpi(getattr(private, f"{name}_init"), *arguments)
    method: Callable[..., MPI.Request] = getattr(private, f"I{name.lower()}")
    latest: list[MPI.Request] = []  # It has the arrays of counts that mpi4py has made.

    def start() -> MPI.Request:
        latest[:] = [entry.call_in_mpi(method, *arguments)]
        return latest[0]

    return entry.make_restartable(session, start)
