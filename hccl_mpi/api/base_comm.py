"""How a communicator comes by its session, shares it and gives it up."""
# mypy: disable-error-code="assignment, override"

from collections import Counter
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, Self

from mpi4py import MPI

from hccl_mpi.api.counts import gather_recvcounts
from hccl_mpi.api.messages import replace_mpi4pys_methods
from hccl_mpi.api.restartable import make_restartable
from hccl_mpi.arguments.invocation import Invocation
from hccl_mpi.arguments.known_objects import register_objects
from hccl_mpi.arguments.object_buffers import ObjectBuffers
from hccl_mpi.errors import BadValue
from hccl_mpi.native import entry, lib
from hccl_mpi.result_codes import Reason, Result
from hccl_mpi.runtime.bootstrap import open_session
from hccl_mpi.runtime.fabric import between_jobs, leave_idle_fabrics
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.neighbors import Neighbors

# derived.py fills these: for each class of mpi4py's ours, and all our subclasses of BaseComm.
counterparts: dict[type, Any] = {}
own_classes: set[type] = set()

replace_mpi4pys_methods()
entry.learn_comms(MPI.Intracomm, counterparts, own_classes, between_jobs)


def set_up(comm: MPI.Intracomm, options: dict[str, Any]) -> Session:
    session = open_session(comm, options)
    register_objects()
    return session


class PendingSession:
    """A set-up that has to wait for a call that may block. A communicator's copies share one."""

    def __init__(self, session: Session | None = None) -> None:
        self.session = session
        self.handed_to_mpi: Counter[str] = Counter()

    def open(self, comm: MPI.Intracomm) -> Session:
        """Collective the first time. The environment gives the options."""
        if self.session is None:
            self.session = set_up(comm, {})
            self.session.counts.handed_to_mpi = self.handed_to_mpi
        return self.session


class BaseComm(MPI.Intracomm):
    _opened: Session | None = None  # csrc/frontend/python reads and writes it.
    _object_buffers: ObjectBuffers | None = None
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
        entry.copy_handle(comm, made)
        return made

    def _set_up_alone(self, at_once: bool = True) -> None:
        """For a communicator with no parent to inherit from: now, or when it is first used."""
        if at_once and not self:
            return
        self._pending = PendingSession()
        if at_once:
            self._session  # noqa: B018

    @cached_property
    def _pending(self) -> PendingSession | None:
        """Until a set-up that had to be put off. mpi4py makes objects of our classes without our
        knowing, as in `MPI.Comm.Dup(comm)`."""
        lacks_session = self and self._opened is None
        return PendingSession(entry.session_serving(self)) if lacks_session else None

    @property
    def _session(self) -> Session:
        if self._opened is None:
            if not self or self._pending is None:
                message = "the communicator is null or freed"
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
        """For the calls that never reach the dispatcher. Methods in C count in it too."""
        return (self._put_off or self._session.counts).handed_to_mpi

    @cached_property
    def _neighbors(self) -> Neighbors:
        of_its_class: Any = MPI.Comm.fromhandle(self.handle)  # mpi4py goes by the object's class.
        sources, destinations = map(tuple, of_its_class.inoutedges)
        return Neighbors(self.Get_rank(), sources, destinations, self.Get_topology() == MPI.CART)

    @cached_property
    def _operator_resources(self) -> dict[Any, Any]:
        """By operator."""
        return {}

    def _why_nonblocking_goes_to_mpi(self) -> str:
        if self._put_off:
            return "nonblocking call before the set-up"
        engine = self._session.engine(blocking=False)
        return engine.reason if engine.name == "mpi" else ""

    def _make_object_buffers(self) -> ObjectBuffers:
        session = self._session
        session.object_buffers = session.object_buffers or ObjectBuffers(session.rank, session.size)
        buffers: ObjectBuffers = session.object_buffers
        self._object_buffers = buffers
        return buffers

    # ---- The steps that the methods in C leave to Python ----

    def _session_unless_in_mpi(self, may_block: bool) -> Session | None:
        if lib.hccl_has_finalized():
            reason = Reason.INSIDE_FINALIZE.value
        elif self._put_off and not may_block:
            reason = self._why_nonblocking_goes_to_mpi()
        else:
            return self._session
        if self._pending:
            self._pending.handed_to_mpi[reason] += 1
        return None

    def _adopt(self, child: "BaseComm", kind: int, is_pending: bool = False) -> None:
        """With `is_pending` MPI is still making the child."""
        if parent := self._ancestor:
            child._opened = entry.derive(parent, self, child, kind, is_pending)
        else:
            child._set_up_alone(at_once=not is_pending)

    def _gather_recvcounts(self, *call: Any) -> Any:
        is_over = lib.hccl_has_finalized()
        return None if is_over else gather_recvcounts(self._session, Invocation(*call))

    def _make_restartable(self, name: str, arguments: list[Any]) -> Any:
        return make_restartable(self._session, self, name, arguments)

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
        return MPI.Intracomm(self).__reduce__()

    def Free(self) -> None:
        """Never waits for other ranks. Calls in flight go on to their end."""
        super().Free()
        self._let_go()

    Free = update_wrapper(entry.make_free(Free), Free)

    def Disconnect(self) -> None:
        super().Disconnect()
        self._let_go()

    def free(self) -> None:
        if not self._global_name:
            super().free()
            self._let_go()

    def _let_go(self) -> None:
        self._opened = self._pending = self._object_buffers = None
        if between_jobs:
            leave_idle_fabrics()
