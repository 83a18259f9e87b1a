"""Makes the methods that give new communicators."""

from collections.abc import Callable
from functools import update_wrapper, wraps
from typing import Any, TypeVar, cast

from mpi4py import MPI

from hccl_mpi.api.base_comm import BaseComm, counterparts
from hccl_mpi.native import entry, lib

F = TypeVar("F", bound=Callable[..., Any])

has_connected = False  # To other processes, which may wait for this one.


def constructor(make: F, kind: int = lib.SOME_RANKS) -> F:
    return cast(F, update_wrapper(entry.make_constructor(make, kind), make))


def nonblocking_duplicator(make: F) -> F:
    @wraps(make)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        made, request = entry.call_in_mpi(make, self, *args, **kwargs)
        self._adopt(made, lib.SAME_RANKS, is_pending=True)
        return made, request

    return cast(F, method)


def skipped_without_arguments(new: F) -> F:
    """For a `__new__`, which mpi4py calls in each Dup."""
    return cast(F, staticmethod(update_wrapper(entry.make_new(new), new)))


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
