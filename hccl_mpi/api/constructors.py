"""Makes the methods that give new communicators."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from mpi4py import MPI

from hccl_mpi.api.base_comm import BaseComm, counterparts
from hccl_mpi.native import entry, lib

F = TypeVar("F", bound=Callable[..., Any])

_new = MPI.Intracomm.__new__
_call_in_mpi = entry.call_in_mpi  # The interposer would make a second session for the child.
_derive, _SAME_RANKS = entry.derive, lib.SAME_RANKS
has_connected = False  # To other processes, which may wait for this one.


def duplicator(make: F, nonblocking: bool = False) -> F:
    """For what keeps the ranks and the class."""

    @wraps(make)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        result = _call_in_mpi(make, self, *args, **kwargs)
        made = result[0] if nonblocking else result
        if parent := self._opened or self._ancestor:
            made._opened = _derive(parent, self, made, _SAME_RANKS, nonblocking)
        else:
            made._set_up_alone(at_once=not nonblocking)
        return result

    return cast(F, method)


def constructor(make: F, kind: int = lib.SOME_RANKS) -> F:
    @wraps(make)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        plain = _call_in_mpi(make, self, *args, **kwargs)
        made = _new(counterparts[type(plain)], plain)
        if parent := self._opened or self._ancestor:
            made._opened = _derive(parent, self, made, kind, False)
        else:
            made._set_up_alone()
        return made

    return cast(F, method)


def bridge(make: F) -> F:
    """For what gives an intercommunicator, whose calls count in the statistics of its maker."""

    @wraps(make)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        global has_connected
        has_connected = True
        made = counterparts[MPI.Intercomm](make(self, *args, **kwargs))
        made._maker = self._copy()
        return made

    return cast(F, method)
