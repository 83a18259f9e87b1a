"""What `install()` assigns in the module mpi4py.MPI."""
# mypy: disable-error-code="misc"

import copyreg
from collections.abc import Callable
from functools import wraps
from typing import Any

from mpi4py import MPI

from hccl_mpi.api import requests
from hccl_mpi.api.base_comm import counterparts
from hccl_mpi.api.comm import Comm
from hccl_mpi.api.requests import ListMethods, StartMethods


class _StandIn(type):
    """A class that takes the place of its last base in `isinstance` and `issubclass`."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        stands_in = cls in (Request, Prequest)
        return type.__subclasscheck__(cls.__bases__[-1] if stands_in else cls, subclass)


class Request(ListMethods, MPI.Request, metaclass=_StandIn):
    __slots__ = ()


class Prequest(StartMethods, MPI.Prequest, metaclass=_StandIn):
    __slots__ = ()

    def __new__(cls, request: MPI.Request | None = None) -> Any:
        """A copy of one of ours could not start it, as its handle says nothing of the call."""
        is_ours = cls is Prequest and type(request) is requests.Prequest
        return request if is_ours else super().__new__(cls, request)


def replace(sets_up_now: bool) -> None:
    if isinstance(MPI.COMM_WORLD, Comm):
        return
    world = _replace_predefined("COMM_WORLD")
    _replace_predefined("COMM_SELF")
    copyreg.pickle(MPI.Intracomm, _reduce_plain)
    for native in MPI.Request, MPI.Prequest:
        copyreg.pickle(native, _reduce_request)
    vars(MPI).update(Request=Request, Prequest=Prequest)
    if not MPI.Is_initialized():
        for name in "Init", "Init_thread":
            setattr(MPI, name, _then_set_up(getattr(MPI, name), world))
    elif sets_up_now and not MPI.Is_finalized():
        world._session  # noqa: B018


def _replace_predefined(name: str) -> Comm:
    comm: Comm = counterparts[MPI.Intracomm]._over(getattr(MPI, name))
    comm._set_up_alone(at_once=False)
    comm.__module__, comm._global_name = MPI.__name__, name
    setattr(MPI, name, comm)
    return comm


def _reduce_plain(comm: MPI.Intracomm) -> Any:
    """mpi4py's own way refers to objects that have lost their names."""
    for predefined in MPI.COMM_WORLD, MPI.COMM_SELF:
        if comm == predefined:
            return MPI.Intracomm, (predefined,)
    return comm.__reduce__()


def _reduce_request(request: MPI.Request) -> Any:
    """The same for requests, whose classes have lost their names."""
    reduced = request.__reduce__()  # Refuses all but null requests.
    if isinstance(reduced, str):
        return reduced
    return Prequest if isinstance(request, MPI.Prequest) else Request, (MPI.REQUEST_NULL,)


def _then_set_up(start: Callable[..., Any], world: Comm) -> Callable[..., Any]:
    @wraps(start)
    def start_and_set_up(*args: Any, **kwargs: Any) -> Any:
        result = start(*args, **kwargs)
        world._session  # noqa: B018
        return result

    return start_and_set_up
