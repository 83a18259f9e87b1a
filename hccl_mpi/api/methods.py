"""Makes the blocking, nonblocking and persistent method of a collective from its parameters."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from hccl_mpi.api import collectives
from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.api.collectives import Form
from hccl_mpi.api.counts import as_alltoallv, gather_recvcounts, named_errors
from hccl_mpi.arguments.invocation import Invocation
from hccl_mpi.native import BoundCall, entry, lib
from hccl_mpi.runtime.session import Session

_ROLES = {
    "sendbuf": lib.SEND,
    "recvbuf": lib.RECEIVE,
    "buf": lib.RECEIVE,
    "recvcounts": lib.COUNTS,
    "op": lib.OP,
    "root": lib.ROOT,
    "info": lib.INFO,
}
_SELF = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
_INFO = inspect.Parameter("info", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=MPI.INFO_NULL)


def bind(comm: BaseComm, session: Session, form: Form, call: Invocation) -> BoundCall:
    """For streams and torch, which run it later."""
    if form is collectives.AlltoAllVC:
        with named_errors(form.__name__):
            call = as_alltoallv(call, session.rank, session.size)
    elif form is collectives.Reduce_scatter and call.recvcounts is None:
        call = call._replace(recvcounts=gather_recvcounts(session, call))
    return session.bind(call, form.__name__, comm)


def names_of(blocking: str) -> tuple[str, str, str]:
    """By `call_mode` of csrc/call/dispatcher.h."""
    return blocking, f"I{blocking.lower()}", f"{blocking}_init"


def add_methods(cls: type, form: Form) -> None:
    """The lower-case collectives call the blocking one under a private name, which subclasses
    leave alone."""
    own = list(inspect.signature(form).parameters.values())
    for mode, name in enumerate(names_of(form.__name__)):
        parameters = [*own, _INFO] if name.endswith("_init") else own
        make = _through_alltoallv if form is collectives.AlltoAllVC else _in_c
        method = make(form, mode, parameters)
        method.__name__, method.__qualname__ = name, f"{cls.__name__}.{name}"
        method.__doc__, method.__module__ = form.__doc__, cls.__module__
        method.__signature__ = inspect.Signature([_SELF, *parameters])
        setattr(cls, name, method)
    blocking = vars(cls)[form.__name__]
    is_whole_call = form is collectives.Barrier
    setattr(cls, f"_{form.__name__}", blocking if is_whole_call else entry.make_step(blocking))


def _in_c(form: Form, mode: int, parameters: list[inspect.Parameter]) -> Any:
    sample = form(*[None] * sum(each.default is each.empty for each in parameters))
    roles = tuple(
        (sys.intern(each.name), _ROLES[each.name])
        + (() if each.default is each.empty else (each.default,))
        for each in parameters
    )
    name = names_of(form.__name__)[mode]
    return entry.make_collective(
        getattr(MPI.Topocomm, name),
        name,
        form.__name__,
        sample.collective,
        sample.typed,
        mode,
        roles,
    )


def _through_alltoallv(form: Form, mode: int, parameters: list[inspect.Parameter]) -> Any:
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        given = inspect.Signature(parameters).bind(*args, **kwargs).args
        with named_errors(form.__name__):
            call = as_alltoallv(form(*given[:3]), self.Get_rank(), self.Get_size())
            run: Callable[..., Any] = getattr(self, names_of("Alltoallv")[mode])
            return run(call.sendbuf, call.recvbuf, *given[3:])

    return method
