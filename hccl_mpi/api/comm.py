"""The communicator."""
# mypy: disable-error-code="assignment, override"

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

from mpi4py import MPI
from numpy import ndarray

from hccl_mpi.api.base_comm import BaseComm, set_up
from hccl_mpi.api.collectives import COLLECTIVES
from hccl_mpi.api.constructors import (
    bridge,
    constructor,
    nonblocking_duplicator,
    skipped_without_arguments,
)
from hccl_mpi.api.methods import add_methods
from hccl_mpi.api.objects import collectives, reductions
from hccl_mpi.api.objects.checks import exclusive
from hccl_mpi.errors import BadType, BadValue, HcclError
from hccl_mpi.native import entry, lib
from hccl_mpi.observe.stats import Stats, stats_of
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import recovery
from hccl_mpi.runtime.faults.diagnosis import Diagnosis
from hccl_mpi.schedule.collectives import Batch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from hccl_mpi.api.explanation import Explanation
    from hccl_mpi.api.one_sided import OneSided
    from hccl_mpi.api.streams import Stream
    from hccl_mpi.topology.rank_graph import RankGraph

_BATCH = Batch.BATCH_SEND_RECV


class CommStatus(StrEnum):
    """The values of `Comm.status`. Each equals its name in lower case."""

    READY = "ready"
    SUSPENDED = "suspended"
    INVALID = "invalid"


class Comm(BaseComm):
    """`comm` over the same handle, with its collectives run by this library.

    Making one is collective. The options are algo, engine, links, buffer_size, deterministic,
    gpu_path, timeout, rank_table and tuning; docs/reference.md has their values and variables.
    """

    @skipped_without_arguments
    def __new__(cls, comm: MPI.Intracomm | None = None, **options: Any) -> Self:
        if comm is not None and not isinstance(comm, MPI.Intracomm):
            found = "MPI.COMM_NULL" if comm is MPI.COMM_NULL else f"of type {type(comm).__name__}"
            raise BadType(f"comm is {found}, expected an MPI.Intracomm")
        return super().__new__(cls, comm)

    def __init__(self, comm: MPI.Intracomm | None = None, **options: Any) -> None:
        if self:
            self._opened = set_up(self, options)

    # ---- What happens, and where ----

    def explain(
        self, collective: str, nbytes: int = 0, *, root: int = 0, blocking: bool = True
    ) -> "Explanation":
        """How such a call would run, and why. `nbytes` counts the blocks of all ranks."""
        from hccl_mpi.api.explanation import explain

        return explain(self._session, collective, nbytes, root, blocking)

    def stats(self) -> Stats:
        """This rank's counts of the calls that ran here, and of those handed to MPI."""
        if pending := self._put_off:
            return Stats(handed_to_mpi=dict(pending.handed_to_mpi))
        return stats_of(self._session)

    @property
    def topology(self) -> "RankGraph":
        """The rank graph. It is also the int that mpi4py has under this name."""
        from hccl_mpi.topology.rank_graph import NumberedRankGraph

        number, session = self.Get_topology(), self._ancestor
        if session is None:
            return number  # type: ignore[return-value]
        return NumberedRankGraph(session.context.topology, session.rank, number)

    # ---- Beyond MPI ----

    def empty(self, shape: Any, dtype: "DTypeLike" = float) -> "NDArray[Any]":
        """Collective. An array that the ranks of this host read with no staging."""
        from hccl_mpi.runtime.regions import regions_of

        return regions_of(self._session).allocate(shape, dtype)

    def register(self, array: "NDArray[Any]") -> "NDArray[Any]":
        """Returns the array as it is. Any array may be passed to any call, and only one from
        `empty` can be shared with the other ranks."""
        if not isinstance(array, ndarray) or array.dtype.hasobject:
            raise BadType(f"array is {array!r:.80}, expected a NumPy array of plain data")
        return array

    def exact_sum(self, values: "ArrayLike | Iterable[float]") -> float:
        """Collective. What `math.fsum` gives for all ranks' values together."""
        from hccl_mpi.native.exact_sum import accumulate, round_total

        try:
            total = accumulate(values)
        except (TypeError, ValueError) as error:
            raise BadType(f"exact_sum: {error}") from None
        self.Allreduce(MPI.IN_PLACE, total)
        return round_total(total)

    def stream(self, *, independent: bool = False) -> "Stream":
        """A new queue for calls that run in order while the caller goes on.

        By default its calls take their turn among all calls of this communicator. Those of an
        `independent` one may overtake them; all ranks must make such streams in the same order.
        """
        from hccl_mpi.api.streams import Stream

        return Stream(self, independent)

    def batch_send_recv(
        self, sends: Iterable[tuple[Any, int]] = (), receives: Iterable[tuple[Any, int]] = ()
    ) -> None:
        """Runs all the transfers, each a (buffer, rank), at once. Only those ranks take part."""
        entry.bind_batch(self._opened or self._session, _BATCH, sends, receives).run()

    def one_sided(self) -> "OneSided":
        """Collective. A service for puts into and gets from the memory that ranks register."""
        from hccl_mpi.api.one_sided import OneSided

        service: OneSided = entry.call_in_mpi(OneSided, self._session, MPI.Intracomm(self))
        return service

    # ---- Errors and recovery ----

    @property
    def status(self) -> CommStatus:
        """Suspended after an error until `resume`, and invalid once freed."""
        if self._opened is None:
            return CommStatus.READY if self and self._pending else CommStatus.INVALID
        ready = lib.hccl_comm_status(self._session.comm).state == lib.HCCL_READY
        return CommStatus.READY if ready else CommStatus.SUSPENDED

    def suspend(self) -> None:
        """Makes this rank's further calls raise until `resume`. Those in flight go on."""
        recovery.suspend(self._session)

    def abort(self, reason: str = "") -> None:
        """Ends the calls in flight with an error, on all ranks. Any thread may call it."""
        session = self._session
        message = f"rank {session.rank} aborted the communicator{': ' if reason else ''}{reason}"
        recovery.abort(session, Diagnosis("error", message, Result.SUSPENDING))

    def Revoke(self) -> None:
        """As in mpi4py. It also ends this library's calls, on all ranks."""
        if self._opened:
            message = f"rank {self.Get_rank()} revoked the communicator"
            recovery.abort(self._opened, Diagnosis("revoked", message, Result.SUSPENDING))
        super().Revoke()

    def Set_name(self, name: str) -> None:
        """As in mpi4py. A trace shows the new name."""
        super().Set_name(name)
        if (session := self._opened) and session.options.trace:
            from hccl_mpi.observe.tracing import name_tracks

            name_tracks(session.key, session.rank, session.size, name)

    def Iagree(self, flag: Any) -> MPI.Request:
        """As in mpi4py. Where that stands in for it with an Iallreduce, the call stays with MPI,
        since an agreement need not keep its order among the collectives."""
        request: MPI.Request = entry.call_in_mpi(super().Iagree, flag)
        return request

    def add_abort_handler(self, handler: Callable[[HcclError], object]) -> None:
        """`handler(error)` runs once for each error or abort, in whichever thread learns of it."""
        if not callable(handler):
            raise BadType(f"handler is {handler!r:.80}, expected a function of the error")
        self._session.monitor.abort_handlers.append(handler)

    def remove_abort_handler(self, handler: Callable[[HcclError], object]) -> None:
        """Undoes one `add_abort_handler` of it."""
        if handler not in self._session.monitor.abort_handlers:
            raise BadValue(f"handler {handler!r:.80} was not added", Result.NOT_FOUND)
        self._session.monitor.abort_handlers.remove(handler)

    def resume(self) -> None:
        """Collective. Discards the traffic of failed calls and makes the communicator ready."""
        entry.call_in_mpi(recovery.resume, self._session, MPI.Intracomm(self))

    # ---- Constructors ----

    Clone = constructor(MPI.Intracomm.Clone, lib.SAME_RANKS)
    Dup = constructor(MPI.Intracomm.Dup, lib.SAME_RANKS)
    Dup_with_info = constructor(MPI.Intracomm.Dup_with_info, lib.SAME_RANKS)
    Idup = nonblocking_duplicator(MPI.Intracomm.Idup)
    Idup_with_info = nonblocking_duplicator(MPI.Intracomm.Idup_with_info)
    Create = constructor(MPI.Intracomm.Create)
    Create_group = constructor(MPI.Intracomm.Create_group, lib.GROUPS_RANKS)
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

    # ---- Collectives. The upper-case ones are added below. ----

    AlltoAllVC: Callable[..., None]
    Ialltoallvc: Callable[..., MPI.Request]
    AlltoAllVC_init: Callable[..., MPI.Prequest]

    allreduce = exclusive(reductions.allreduce, is_reduction=True)
    reduce = exclusive(reductions.reduce, is_reduction=True)
    bcast = exclusive(collectives.bcast)
    scatter = exclusive(collectives.scatter)
    gather = exclusive(collectives.gather)
    allgather = exclusive(collectives.allgather)
    alltoall = exclusive(collectives.alltoall)
    barrier = collectives.barrier
    scan = exclusive(reductions.scan, is_reduction=True)
    exscan = exclusive(reductions.exscan, is_reduction=True)


for _form in COLLECTIVES:
    add_methods(Comm, _form)


def wrap_world() -> Comm:
    if isinstance(MPI.COMM_WORLD, Comm):  # After install().
        return MPI.COMM_WORLD
    world = Comm(MPI.COMM_WORLD)
    world.__module__, world._global_name = "hccl_mpi", "COMM_WORLD"
    return world
