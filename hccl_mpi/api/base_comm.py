"""How a communicator comes by its session, shares it and gives it up."""
# mypy: disable-error-code="assignment, override"

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

from mpi4py import MPI

from hccl_mpi.arguments.handles import copy_handle
from hccl_mpi.arguments.object_buffers import ObjectBuffers
from hccl_mpi.errors import BadValue
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.fabric import between_jobs, leave_idle_fabrics
from hccl_mpi.runtime.pending import PendingSession
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.neighbors import Neighbors

# For each class of mpi4py's, ours. derived.py fills it.
counterparts: dict[type, Any] = {}


class BaseComm(MPI.Intracomm):
    _opened: Session | None = None  # csrc/python/entry.c reads it.
    _pending: PendingSession | None = None  # Until a set-up that had to be put off.
    _object_buffers: ObjectBuffers | None = None
    _in_object_call = False
    _global_name: str | None = None  # In the module `self.__module__`, of a predefined one.

    # What the lower-case methods call. As in mpi4py, they do not see a subclass's overrides.
    _Allreduce: Callable[..., None]
    _Reduce: Callable[..., None]
    _Bcast: Callable[..., None]
    _Scatter: Callable[..., None]
    _Scatterv: Callable[..., None]
    _Gather: Callable[..., None]
    _Gatherv: Callable[..., None]
    _Allgather: Callable[..., None]
    _Allgatherv: Callable[..., None]
    _Alltoall: Callable[..., None]
    _Alltoallv: Callable[..., None]
    _Barrier: Callable[..., None]
    _Neighbor_allgather: Callable[..., None]
    _Neighbor_allgatherv: Callable[..., None]
    _Neighbor_alltoall: Callable[..., None]
    _Neighbor_alltoallv: Callable[..., None]

    @classmethod
    def _over(cls, comm: MPI.Intracomm) -> Self:
        """An object with the same handle and no set-up. It works before MPI has started."""
        made = MPI.Intracomm.__new__(cls)
        copy_handle(comm, made)
        return made

    def _set_up_alone(self, at_once: bool = True) -> None:
        """For a communicator with no parent to inherit from: now, or when it is first used."""
        if at_once and not self:
            return
        self._pending = PendingSession()
        if at_once:
            self._session  # noqa: B018

    @property
    def _session(self) -> Session:
        if self._opened is None:
            if not self or self._pending is None:
                message = "the communicator is null, freed, or was not made by hccl_mpi.Comm()"
                raise BadValue(message, Result.PTR, MPI.ERR_COMM)
            self._opened, self._pending = self._pending.open(self), None
        return self._opened

    @property
    def _put_off(self) -> PendingSession | None:
        """The set-up, if `_session` would have to wait for other ranks."""
        pending = self._pending
        return pending if pending and not pending.session and self.Get_size() > 1 else None

    @property
    def _ancestor(self) -> Session | None:
        """Whose options a new communicator takes."""
        return None if self._put_off else self._session

    @cached_property
    def _handed_to_mpi(self) -> Counter[str]:
        """csrc/python/fallback.c counts in it too."""
        return (self._put_off or self._session.counts).handed_to_mpi

    @cached_property
    def _neighbors(self) -> Neighbors:
        return self._session.find_neighbors(self).neighbors

    @cached_property
    def _operator_resources(self) -> dict[Any, Any]:
        """By operator."""
        return {}

    def _why_nonblocking_goes_to_mpi(self) -> str:
        if self._put_off:
            return "nonblocking call before the set-up"
        engine = self._session.setup.nonblocking_engine
        return engine.reason if engine.name == "mpi" else ""

    def _make_object_buffers(self) -> ObjectBuffers:
        self._object_buffers = ObjectBuffers(self._session.rank, self._session.size)
        return self._object_buffers

    # ---- Copying and freeing ----

    def _copy(self) -> Self:
        copy = self._over(self)
        copy._opened, copy._pending = self._opened, self._pending
        return copy

    def __copy__(self) -> Self:
        if self._global_name:
            return self
        copy = self._over(self)
        vars(copy).update(vars(self))
        return copy

    def __deepcopy__(self, memo: Any) -> Self:
        return self.__copy__()

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Unpickling must be local, so only one with a name comes back with its options."""
        if self._global_name:
            return self._global_name
        for predefined in MPI.COMM_WORLD, MPI.COMM_SELF, MPI.COMM_NULL:
            if self == predefined:
                return counterparts[MPI.Intracomm], (predefined,)
        return super().__reduce__()

    def Free(self) -> None:
        """Never waits for other ranks. Calls in flight go on to their end."""
        super().Free()
        self._let_go()

    def free(self) -> None:
        if not self._global_name:
            super().free()
            self._let_go()

    def Disconnect(self) -> None:
        super().Disconnect()
        self._let_go()

    def _let_go(self) -> None:
        self._opened = self._pending = self._object_buffers = None
        if between_jobs:
            leave_idle_fabrics()
