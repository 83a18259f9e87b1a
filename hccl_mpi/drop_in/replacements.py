"""What `install()` assigns in the module mpi4py.MPI."""

import copyreg
from collections.abc import Callable
from functools import wraps
from typing import Any

from mpi4py import MPI

from hccl_mpi.api.base_comm import counterparts
from hccl_mpi.api.comm import Comm
from hccl_mpi.api.methods import names_of
from hccl_mpi.arguments.predefined import mpi_locks_in_ops
from hccl_mpi.native import entry
from hccl_mpi.runtime import interposition
from hccl_mpi.runtime.config_exchange import JobStaysWithMpi

_originals = {"COMM_WORLD": MPI.COMM_WORLD, "COMM_SELF": MPI.COMM_SELF}
_predefined: dict[str, Comm] = {}
# mpi4py moves objects in other steps than we do, so its own methods could not meet ours.
_LOWER_CASE = {
    MPI.Comm: ("allgather", "allreduce", "alltoall", "bcast", "gather", "reduce", "scatter"),
    MPI.Intracomm: ("scan", "exscan"),
    MPI.Topocomm: ("neighbor_allgather", "neighbor_alltoall"),
}
# Only our methods can call a Python op directly: see csrc/frontend/python/user_ops.c.
_REDUCTIONS = "Allreduce", "Reduce", "Reduce_scatter", "Reduce_scatter_block"
_BACKGROUND_REDUCTIONS = {
    cls: [form for name in names for form in names_of(name)[1:]]
    for cls, names in ((MPI.Comm, _REDUCTIONS), (MPI.Intracomm, ("Scan", "Exscan")))
}


def replace(sets_up_now: bool) -> None:
    if _predefined:
        return
    _replace_predefined("COMM_WORLD")
    _replace_predefined("COMM_SELF")
    copyreg.pickle(MPI.Intracomm, _reduce_plain)
    rerouted = [
        *_LOWER_CASE.items(),
        *(_BACKGROUND_REDUCTIONS.items() if mpi_locks_in_ops() else ()),
    ]
    for cls, names in rerouted if interposition.address else ():
        for name in names:
            entry.set_class_attribute(cls, name, _through_our_class(cls, name))
    if not MPI.Is_initialized():
        for name in "Init", "Init_thread":
            setattr(MPI, name, _then_set_up(getattr(MPI, name)))
    elif sets_up_now and not MPI.Is_finalized():
        set_up()


def set_up() -> None:
    """Collective, the first time."""
    world = _predefined["COMM_WORLD"]
    try:
        if isinstance(world, Comm) and world._session.family.serves_compiled_code:
            _predefined["COMM_SELF"]._session  # noqa: B018
    except JobStaysWithMpi:
        vars(MPI).update(_originals)
        del copyreg.dispatch_table[MPI.Intracomm]
        for comm in _predefined.values():  # The program may have taken them before MPI.Init().
            comm.__class__ = type("Intracomm", (MPI.Intracomm,), {})


def _replace_predefined(name: str) -> None:
    comm: Comm = counterparts[MPI.Intracomm]._over(getattr(MPI, name))
    comm._set_up_alone(at_once=False)
    comm.__module__, comm._global_name = MPI.__name__, name
    setattr(MPI, name, comm)
    _predefined[name] = comm


def _through_our_class(cls: type, name: str) -> Callable[..., Any]:
    mpis_own, ours = vars(cls)[name], counterparts[MPI.Topocomm]

    @wraps(mpis_own)
    def method(self: MPI.Comm, /, *args: Any, **kwargs: Any) -> Any:
        if (session := entry.session_serving(self)) is None:
            return mpis_own(self, *args, **kwargs)
        comm = ours._over(self)
        comm._opened = session
        return getattr(comm, name)(*args, **kwargs)

    return method


def _reduce_plain(comm: MPI.Intracomm) -> Any:
    """mpi4py's own way refers to objects that have lost their names."""
    for predefined in MPI.COMM_WORLD, MPI.COMM_SELF:
        if comm == predefined:
            return MPI.Intracomm, (predefined,)
    return comm.__reduce__()


def _then_set_up(start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(start)
    def start_and_set_up(*args: Any, **kwargs: Any) -> Any:
        result = start(*args, **kwargs)
        set_up()
        return result

    return start_and_set_up
