"""Makes the methods that give new communicators, and those that count a call and pass it to MPI."""

from collections.abc import Callable
from functools import update_wrapper, wraps
from typing import Any, TypeVar, cast

from mpi4py import MPI

from hccl_mpi.api.base_comm import BaseComm, counterparts
from hccl_mpi.native import entry

F = TypeVar("F", bound=Callable[..., Any])

_new = MPI.Intracomm.__new__
_past_door = entry.past_door  # The interposer would make a second session for the child.
has_connected = False  # To other processes, which may wait for this one.


def duplicator(make: F) -> F:
    """For what keeps the ranks and the class."""

    @wraps(make)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        made = _past_door(make, self, *args, **kwargs)
        if parent := self._opened or self._ancestor:
            made._opened = parent.duplicate(made)
        else:
            made._set_up_alone()
        return made

    return cast(F, method)


def nonblocking_duplicator(make: F) -> F:
    @wraps(make)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        made, request = _past_door(make, self, *args, **kwargs)
        if parent := self._opened or self._ancestor:
            made._opened = parent.duplicate(None)
            made._opened.serve(made.handle)
        else:
            made._set_up_alone(at_once=False)
        return made, request

    return cast(F, method)


def constructor(make: F, by_all_ranks: bool = True) -> F:
    """Unless all ranks of the parent make the call, its last parameter is a tag."""

    @wraps(make)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        plain = _past_door(make, self, *args, **kwargs)
        made = _new(counterparts[type(plain)], plain)
        if not (parent := self._opened or self._ancestor):
            made._set_up_alone()
        elif by_all_ranks:
            made._opened = parent.subset(made)
        elif made:
            made._opened = parent.subset_by_tag(made, args[1] if args[1:] else kwargs.get("tag", 0))
        return made

    return cast(F, method)


def counted(call: F, reason: str) -> F:
    return cast(F, update_wrapper(entry.CountedMethod(call, reason), call))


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
