"""The communicator."""
# mypy: disable-error-code="assignment, override"

import importlib
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

from mpi4py import MPI

from hccl_mpi import collectives
from hccl_mpi._native import lib
from hccl_mpi.base_comm import BaseComm
from hccl_mpi.constructors import counted
from hccl_mpi.errors import BadType, HcclError
from hccl_mpi.methods import add_fast_methods, blocking, nonblocking, persistent
from hccl_mpi.objects import moves, reductions
from hccl_mpi.runtime.opening import open_session
from hccl_mpi.runtime.usage import Stats
from hccl_mpi.schedule.collectives import Batch, Collective
from hccl_mpi.topology import RankGraph
from hccl_mpi.topology.numbered import NumberedRankGraph
from hccl_mpi.transfers.batch import bind_batch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from hccl_mpi.explanation import Explanation
    from hccl_mpi.streams import Stream
    from hccl_mpi.transfers.one_sided import OneSided

_BATCH = Batch.BATCH_SEND_RECV


class Status(StrEnum):
    READY = "ready"
    SUSPENDED = "suspended"
    INVALID = "invalid"


class Comm(BaseComm):
    """`comm` over the same handle, with its collectives run by this library.

    Making one is collective. The options are algo, engine, links, buffer_size, deterministic,
    timeout, rank_table and tuning; docs/reference.md has their values and variables.
    """

    def __new__(cls, comm: MPI.Intracomm | None = None, **options: Any) -> Self:
        if comm is not None and not isinstance(comm, MPI.Intracomm):
            found = "MPI.COMM_NULL" if comm is MPI.COMM_NULL else f"of type {type(comm).__name__}"
            raise BadType(f"comm is {found}, expected an MPI.Intracomm")
        return super().__new__(cls, comm)

    def __init__(self, comm: MPI.Intracomm | None = None, **options: Any) -> None:
        if self:
            self._opened = open_session(self, options)

    # ---- What happens, and where ----

    def explain(
        self, collective: str, nbytes: int = 0, *, root: int = 0, blocking: bool = True
    ) -> "Explanation":
        """How such a call would run, and why. `nbytes` counts the blocks of all ranks."""
        from hccl_mpi.explanation import explain

        return explain(self._session, collective, nbytes, root, blocking)

    def stats(self) -> Stats:
        """This rank's counts of the calls that ran here, and of those handed to MPI."""
        if pending := self._put_off:
            return Stats(handed_to_mpi=dict(pending.handed_to_mpi))
        return self._session.stats()

    @property
    def topology(self) -> RankGraph:
        """The rank graph. It is also the int that mpi4py has under this name."""
        number, session = self.Get_topology(), self._ancestor
        if session is None:
            return number  # type: ignore[return-value]
        return NumberedRankGraph(session.plans.circumstances.topology, session.rank, number)

    # ---- Beyond MPI ----

    def empty(self, shape: Any, dtype: "DTypeLike" = float) -> "NDArray[Any]":
        """Collective. An array that the ranks of this host read with no staging."""
        return self._session.regions.allocate(shape, dtype)

    def exact_sum(self, values: "ArrayLike | Iterable[float]") -> float:
        """Collective. What `math.fsum` gives for all ranks' values together."""
        from hccl_mpi.exact_sum import accumulate, round_total

        try:
            total = accumulate(values)
        except (TypeError, ValueError) as error:
            raise BadType(f"exact_sum: {error}") from None
        self.Allreduce(MPI.IN_PLACE, total)
        return round_total(total)

    def stream(self) -> "Stream":
        """A new queue for calls that run in order while the caller goes on."""
        from hccl_mpi.streams import Stream

        return Stream(self)

    def batch_send_recv(
        self, sends: Iterable[tuple[Any, int]] = (), receives: Iterable[tuple[Any, int]] = ()
    ) -> None:
        """Runs all the transfers, each a (buffer, rank), at once. Only those ranks take part."""
        bind_batch(self._opened or self._session, _BATCH, sends, receives).run()

    def one_sided(self) -> "OneSided":
        """Collective. A service for puts into and gets from the memory that ranks register."""
        from hccl_mpi.transfers.one_sided import OneSided

        return OneSided(self._session, MPI.Intracomm(self))

    # ---- Errors and recovery ----

    @property
    def status(self) -> Status:
        if self._opened is None:
            return Status.READY if self and self._pending else Status.INVALID
        ready = lib.hccl_comm_status(self._session.comm).state == lib.HCCL_READY
        return Status.READY if ready else Status.SUSPENDED

    def suspend(self) -> None:
        """Makes this rank's further calls raise until `resume`. Those in flight go on."""
        self._session.suspend()

    def abort(self, reason: str = "") -> None:
        """Ends the calls in flight with an error, on all ranks. Any thread may call it."""
        self._session.abort(reason)

    def add_abort_handler(self, handler: Callable[[HcclError], object]) -> None:
        """`handler(error)` runs once for each error or abort, in whichever thread learns of it."""
        if not callable(handler):
            raise BadType(f"handler is {handler!r:.80}, expected a function of the error")
        self._session.abort_handlers.append(handler)

    def resume(self) -> None:
        """Collective. Discards the traffic of failed calls and makes the communicator ready."""
        from hccl_mpi.runtime import recovery

        recovery.resume(self._session, MPI.Intracomm(self))

    # ---- The collectives ----

    Allreduce = blocking(collectives.Allreduce)
    Reduce = blocking(collectives.Reduce)
    Bcast = blocking(collectives.Bcast)
    Scatter = blocking(collectives.Scatter)
    Scatterv = blocking(collectives.Scatterv)
    Gather = blocking(collectives.Gather)
    Gatherv = blocking(collectives.Gatherv)
    Allgather = blocking(collectives.Allgather)
    Allgatherv = blocking(collectives.Allgatherv)
    Reduce_scatter_block = blocking(collectives.Reduce_scatter_block)
    Reduce_scatter = blocking(collectives.Reduce_scatter)
    Alltoall = blocking(collectives.Alltoall)
    Alltoallv = blocking(collectives.Alltoallv)
    Alltoallw = blocking(collectives.Alltoallw)
    AlltoAllVC = blocking(collectives.AlltoAllVC)
    Scan = blocking(collectives.Scan)
    Exscan = blocking(collectives.Exscan)
    Barrier = blocking(collectives.Barrier)

    Iallreduce = nonblocking(collectives.Allreduce)
    Ireduce = nonblocking(collectives.Reduce)
    Ibcast = nonblocking(collectives.Bcast)
    Iscatter = nonblocking(collectives.Scatter)
    Iscatterv = nonblocking(collectives.Scatterv)
    Igather = nonblocking(collectives.Gather)
    Igatherv = nonblocking(collectives.Gatherv)
    Iallgather = nonblocking(collectives.Allgather)
    Iallgatherv = nonblocking(collectives.Allgatherv)
    Ireduce_scatter_block = nonblocking(collectives.Reduce_scatter_block)
    Ireduce_scatter = nonblocking(collectives.Reduce_scatter)
    Ialltoall = nonblocking(collectives.Alltoall)
    Ialltoallv = nonblocking(collectives.Alltoallv)
    Ialltoallw = nonblocking(collectives.Alltoallw)
    Ialltoallvc = nonblocking(collectives.AlltoAllVC)
    Iscan = nonblocking(collectives.Scan)
    Iexscan = nonblocking(collectives.Exscan)
    Ibarrier = nonblocking(collectives.Barrier)

    Allreduce_init = persistent(collectives.Allreduce)
    Reduce_init = persistent(collectives.Reduce)
    Bcast_init = persistent(collectives.Bcast)
    Scatter_init = persistent(collectives.Scatter)
    Scatterv_init = persistent(collectives.Scatterv)
    Gather_init = persistent(collectives.Gather)
    Gatherv_init = persistent(collectives.Gatherv)
    Allgather_init = persistent(collectives.Allgather)
    Allgatherv_init = persistent(collectives.Allgatherv)
    Reduce_scatter_block_init = persistent(collectives.Reduce_scatter_block)
    Reduce_scatter_init = persistent(collectives.Reduce_scatter)
    Alltoall_init = persistent(collectives.Alltoall)
    Alltoallv_init = persistent(collectives.Alltoallv)
    Alltoallw_init = persistent(collectives.Alltoallw)
    AlltoAllVC_init = persistent(collectives.AlltoAllVC)
    Scan_init = persistent(collectives.Scan)
    Exscan_init = persistent(collectives.Exscan)
    Barrier_init = persistent(collectives.Barrier)

    allreduce = reductions.allreduce
    reduce = reductions.reduce
    bcast = moves.bcast
    scatter = moves.scatter
    gather = moves.gather
    allgather = moves.allgather
    alltoall = moves.alltoall
    barrier = moves.barrier
    scan = counted(MPI.Intracomm.scan, "scan or exscan of objects")
    exscan = counted(MPI.Intracomm.exscan, "scan or exscan of objects")

    # What those are built on. As in mpi4py, they do not see a subclass's upper-case methods.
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


for _name in *(each.method for each in Collective), "Alltoallw":
    add_fast_methods(Comm, getattr(collectives, _name))

importlib.import_module("hccl_mpi.derived")  # Its classes are subclasses of Comm.


def wrap_world() -> Comm:
    if isinstance(MPI.COMM_WORLD, Comm):  # After install().
        return MPI.COMM_WORLD
    world = Comm(MPI.COMM_WORLD)
    world.__module__, world._global_name = "hccl_mpi", "COMM_WORLD"
    return world
