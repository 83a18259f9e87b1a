"""Classes that take the place of `MPI.Request` and `MPI.Prequest`, and know our requests too."""
# mypy: disable-error-code="misc"

import copyreg
from typing import Any

from mpi4py import MPI

from hccl_mpi.api import requests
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


def replace_request_classes(*names: str) -> None:
    for name in names:
        ours = globals()[name]
        copyreg.pickle(ours.__bases__[-1], _reduce_request)
        setattr(MPI, name, ours)


def _reduce_request(request: MPI.Request) -> Any:
    """mpi4py's own way refers to classes that have lost their names."""
    reduced = request.__reduce__()  # Refuses all but null requests.
    if isinstance(reduced, str):
        return reduced
    return Prequest if isinstance(request, MPI.Prequest) else Request, (MPI.REQUEST_NULL,)
