"""Requests are mpi4py's own objects. Its calls of MPI's waits, tests and starts come to
csrc/frontend/pmpi, and its methods are wrapped here so that they raise our full errors."""

import weakref
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from mpi4py import MPI

from hccl_mpi.native import entry
from hccl_mpi.runtime.session import Session

_BLOCKING_MESSAGES = (
    *("Send", "Ssend", "Rsend", "Recv", "Sendrecv", "Sendrecv_replace", "Probe", "Mprobe"),
    *("send", "ssend", "recv", "sendrecv", "probe", "mprobe"),
)


def wrap_mpi4pys_methods() -> None:
    for cls in MPI.Request, MPI.Prequest:
        for name in list(vars(cls)):
            if name.lower().startswith(("wait", "test", "get_status", "start")):
                _wrap(cls, name)
    for name in _BLOCKING_MESSAGES:
        _wrap(MPI.Comm, name)
    for name in "Probe", "probe":
        _wrap(MPI.Message, name)
    _wrap(MPI.Comm, "Set_errhandler")  # To tell the program's calls from mpi4py's own.


def _wrap(cls: type, name: str) -> None:
    method = vars(cls)[name]
    function = getattr(method, "__func__", method)
    wrapper = update_wrapper(entry.wrap_method(function, name), function)
    entry.set_class_attribute(cls, name, wrapper if function is method else classmethod(wrapper))


def make_restartable(session: Session, comm: MPI.Intracomm, name: str, arguments: list[Any]) -> Any:
    """On an MPI with no sound persistent collectives, each start is a nonblocking call. MPI matches
    those as they start, so they get a communicator of their own."""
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
