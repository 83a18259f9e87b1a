"""How a communicator comes by its session, passes it on and gives it up."""
# mypy: disable-error-code="assignment, override"

from collections import Counter
from functools import cached_property
from typing import Any, Self

from mpi4py import MPI

from hccl_mpi.constructors import (
    bridge,
    constructor,
    counterparts,
    duplicator,
    nonblocking_duplicator,
)
from hccl_mpi.errors import BadValue
from hccl_mpi.handles import copy_handle
from hccl_mpi.objects.mailbox import Mailbox
from hccl_mpi.problems import Result
from hccl_mpi.runtime.pending import PendingSession
from hccl_mpi.runtime.session import Session


class BaseComm(MPI.Intracomm):
    _opened: Session | None = None  # csrc/python/entry.c reads it.
    _pending: PendingSession | None = None  # Until a set-up that had to be put off.
    _mailbox: Mailbox | None = None
    _global_name: str | None = None  # In the module `self.__module__`, of a predefined one.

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
        return (self._put_off or self._session.tally).handed_to_mpi

    def _why_nonblocking_goes_to_mpi(self) -> str:
        if self._put_off:
            return "nonblocking call before the set-up"
        engine = self._session.setup.nonblocking_engine
        return engine.reason if engine.name == "mpi" else ""

    def _open_mailbox(self) -> Mailbox:
        self._mailbox = Mailbox(self._session.rank, self._session.size)
        return self._mailbox

    # ---- Making, copying and freeing ----

    Clone = duplicator(MPI.Intracomm.Clone)
    Dup = duplicator(MPI.Intracomm.Dup)
    Dup_with_info = duplicator(MPI.Intracomm.Dup_with_info)
    Idup = nonblocking_duplicator(MPI.Intracomm.Idup)
    Idup_with_info = nonblocking_duplicator(MPI.Intracomm.Idup_with_info)
    Create = constructor(MPI.Intracomm.Create)
    Create_group = constructor(MPI.Intracomm.Create_group, by_all_ranks=False)
    Split = constructor(MPI.Intracomm.Split)
    Split_type = constructor(MPI.Intracomm.Split_type)
    Create_cart = constructor(MPI.Intracomm.Create_cart)
    Create_graph = constructor(MPI.Intracomm.Create_graph)
    Create_dist_graph = constructor(MPI.Intracomm.Create_dist_graph)
    Create_dist_graph_adjacent = constructor(MPI.Intracomm.Create_dist_graph_adjacent)
    Create_intercomm = bridge(MPI.Intracomm.Create_intercomm)
    Spawn = bridge(MPI.Intracomm.Spawn)
    Spawn_multiple = bridge(MPI.Intracomm.Spawn_multiple)
    Accept = bridge(MPI.Intracomm.Accept)
    Connect = bridge(MPI.Intracomm.Connect)
    Create_from_group = MPI.Intracomm.Create_from_group  # It has no parent, so it stays MPI's.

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
        self._opened = self._pending = self._mailbox = None

    def free(self) -> None:
        if not self._global_name:
            super().free()
            self._opened = self._pending = self._mailbox = None

    def Disconnect(self) -> None:
        super().Disconnect()
        self._opened = self._pending = self._mailbox = None
