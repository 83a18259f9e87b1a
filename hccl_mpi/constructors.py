"""Makes the methods that give new communicators, and those that count a call and pass it to MPI."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from mpi4py import MPI

if TYPE_CHECKING:
    from hccl_mpi.base_comm import BaseComm

F = TypeVar("F", bound=Callable[..., Any])

# For each class of mpi4py's, ours. hccl_mpi/derived.py fills it.
counterparts: dict[type, Any] = {}


def constructor(make: F) -> F:
    """The new communicator is set up at once, among its own ranks alone."""

    @wraps(make)
    def method(self: "BaseComm", /, *args: Any, **kwargs: Any) -> Any:
        made = make(self, *args, **kwargs)
        if type(made) in counterparts:  # Else it is a duplicate, which has kept its class.
            made = counterparts[type(made)]._over(made)
        if made:
            made._inherit(self._ancestor)
        return made

    return cast(F, method)


def nonblocking_constructor(make: F) -> F:
    @wraps(make)
    def method(self: "BaseComm", /, *args: Any, **kwargs: Any) -> Any:
        made, request = make(self, *args, **kwargs)
        made._inherit(self._ancestor, at_once=False)
        return made, request

    return cast(F, method)


def counted(call: F, reason: str) -> F:
    @wraps(call)
    def method(self: "BaseComm", /, *args: Any, **kwargs: Any) -> Any:
        result = call(self, *args, **kwargs)
        self._handed_to_mpi[reason] += 1
        return result

    return cast(F, method)


def bridge(make: F) -> F:
    """For what gives an intercommunicator, whose calls count in the statistics of its maker."""

    @wraps(make)
    def method(self: "BaseComm", /, *args: Any, **kwargs: Any) -> Any:
        made = counterparts[MPI.Intercomm](make(self, *args, **kwargs))
        made._maker = self._copy()
        return made

    return cast(F, method)
