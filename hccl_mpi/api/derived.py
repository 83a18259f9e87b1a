"""The classes of the communicators that MPI makes from ours. They have the names of mpi4py's."""
# mypy: disable-error-code="assignment, misc"

from collections import Counter
from collections.abc import Callable
from functools import cached_property, update_wrapper, wraps
from typing import Any

from mpi4py import MPI

from hccl_mpi.api.base_comm import counterparts, own_classes
from hccl_mpi.api.collectives import NEIGHBOR_COLLECTIVES
from hccl_mpi.api.comm import Comm
from hccl_mpi.api.constructors import constructor, skipped_without_arguments
from hccl_mpi.api.methods import add_methods
from hccl_mpi.api.objects import collectives
from hccl_mpi.api.objects.checks import exclusive
from hccl_mpi.native import entry
from hccl_mpi.observe.stats import Stats


class Intracomm(Comm):
    """`type(comm)(other)` is local, as in mpi4py, whereas `Comm(other)` is collective."""

    @skipped_without_arguments
    def __new__(cls, comm: MPI.Intracomm | None = None) -> Any:
        if comm is None or isinstance(comm, Comm):
            return MPI.Intracomm.__new__(cls, comm)
        return next(base for base in cls.__mro__ if base is vars(MPI).get(base.__name__))(comm)

    def __init__(self, comm: Comm | None = None) -> None:
        if comm is not None:
            self._opened, self._pending = comm._opened, comm._pending


class Topocomm(Intracomm, MPI.Topocomm):
    neighbor_allgather = exclusive(collectives.neighbor_allgather)
    neighbor_alltoall = exclusive(collectives.neighbor_alltoall)


class Cartcomm(Topocomm, MPI.Cartcomm):
    Sub = constructor(MPI.Cartcomm.Sub)


class Graphcomm(Topocomm, MPI.Graphcomm):
    pass


class Distgraphcomm(Topocomm, MPI.Distgraphcomm):
    pass


class _LeftToMPI:
    """The other side may not run this library, so there is no set-up. Calls are only counted."""

    _maker: Comm | None = None

    @cached_property
    def _handed_to_mpi(self) -> Counter[str]:
        return Counter() if self._maker is None else self._maker._handed_to_mpi

    def stats(self) -> Stats:
        """Those of the communicator that it was made from, which include its calls."""
        return Stats() if self._maker is None else self._maker.stats()

    def __reduce__(self: Any) -> Any:
        plain = MPI.Intercomm if isinstance(self, MPI.Intercomm) else MPI.Intracomm
        return plain(self).__reduce__()


class Intercomm(_LeftToMPI, MPI.Intercomm):
    pass


class MergedIntracomm(_LeftToMPI, MPI.Intracomm):
    pass


def _passing_on_the_maker(make: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(make)
    def method(self: _LeftToMPI, /, *args: Any, **kwargs: Any) -> Any:
        made = make(self, *args, **kwargs)
        made, *request = made if isinstance(made, tuple) else (made,)
        if not isinstance(made, _LeftToMPI):
            made = (Intercomm if isinstance(made, MPI.Intercomm) else MergedIntracomm)(made)
        made._maker = self._maker
        return (made, *request) if request else made

    return method


def _is_collective(name: str) -> bool:
    stems = ("all", "barrier", "bcast", "exscan", "gather", "reduce", "scan", "scatter")
    return name.lower().removeprefix("i").startswith(stems)


class _ModuleName(str):
    """petsc4py and slepc4py take a communicator only if `type(comm).__module__ == "mpi4py.MPI"`.
    The text stays true, since pickle and inspect find a class by it."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other in (str(self), MPI.__name__)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def _name_wrappers(cls: type) -> None:
    """pickle finds a method by its name, and would else find the one that it wraps."""
    for name, method in vars(cls).items():
        if hasattr(method, "__wrapped__"):
            method.__module__, method.__qualname__ = cls.__module__, f"{cls.__name__}.{name}"


def _fill_in() -> None:
    for form in NEIGHBOR_COLLECTIVES:
        add_methods(Topocomm, form)
    makers = {"Clone", "Create", "Dup", "Dup_with_info", "Idup", "Idup_with_info", "Merge", "Split"}
    for ours, base, reason in (
        (Intercomm, MPI.Intercomm, "intercommunicator"),
        (MergedIntracomm, MPI.Intracomm, "merged intercommunicator"),
    ):
        for name in dir(base):
            if _is_collective(name):
                call = getattr(base, name)
                setattr(ours, name, update_wrapper(entry.wrap_method(call, name, reason), call))
            elif name in makers:
                setattr(ours, name, _passing_on_the_maker(getattr(base, name)))
    derived = Intracomm, Topocomm, Cartcomm, Graphcomm, Distgraphcomm
    own_classes.update((Comm, *derived))
    for each in *derived, Intercomm:
        counterparts[getattr(MPI, each.__name__)] = each
    for each in Comm, MergedIntracomm, *counterparts.values():
        _name_wrappers(each)
        each.__module__ = _ModuleName(each.__module__)


_fill_in()
