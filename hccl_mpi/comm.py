"""The communicator."""
# mypy: disable-error-code="assignment, override"

from collections import Counter
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any, Self

from mpi4py import MPI
from numpy.typing import ArrayLike, DTypeLike, NDArray

from hccl_mpi import collectives
from hccl_mpi._native import lib
from hccl_mpi.errors import BadType, BadValue, HcclError
from hccl_mpi.exact_sum import accumulate, round_total
from hccl_mpi.explanation import Explanation, explain
from hccl_mpi.methods import blocking, nonblocking, persistent
from hccl_mpi.problems import Result
from hccl_mpi.runtime import recovery
from hccl_mpi.runtime.entry import fast_method
from hccl_mpi.runtime.opening import open_derived_session, open_session
from hccl_mpi.runtime.session import Route, Session
from hccl_mpi.runtime.usage import Stats
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.streams import Stream
from hccl_mpi.topology import RankGraph
from hccl_mpi.transfers.batch import batch_send_recv
from hccl_mpi.transfers.one_sided import OneSided


class Status(StrEnum):
    READY = "ready"
    SUSPENDED = "suspended"
    INVALID = "invalid"


class Comm(MPI.Intracomm):
    """`comm` over the same handle, with its collectives run by this library.

    Making one is collective. The options are algo, engine, links, buffer_size, deterministic,
    timeout, rank_table and tuning; docs/reference.md has their values and variables.
    """

    _route: Route | None = None  # csrc/entry.c reads it.
    _parent: Session | None = None  # Until a set-up that had to be put off.

    def __new__(cls, comm: MPI.Intracomm | None = None, **options: Any) -> Self:
        if comm is not None and not isinstance(comm, MPI.Intracomm):
            raise BadType(f"comm is of type {type(comm).__name__}, expected an MPI.Intracomm")
        return super().__new__(cls, comm)

    def __init__(self, comm: MPI.Intracomm | None = None, **options: Any) -> None:
        if self:
            self._route = open_session(self, options).route()

    def _inherit(self, parent: Session, at_once: bool = True) -> None:
        """Sets up a communicator that MPI has made from the parent's, now or when first used."""
        self._parent, self._early_hand_overs = parent, Counter[str]()
        if at_once:
            self._session  # noqa: B018

    @property
    def _session(self) -> Session:
        if self._route is None:
            if not self or self._parent is None:
                message = "the communicator is null, freed, or was not made by hccl_mpi.Comm()"
                raise BadValue(message, Result.PTR, MPI.ERR_COMM)
            session = open_derived_session(self, self._parent)
            session.handed_to_mpi += self._early_hand_overs
            self._route, self._parent = session.route(), None
        return self._route[2]

    @property
    def _handed_to_mpi(self) -> Counter[str]:
        return self._early_hand_overs if self._parent else self._session.handed_to_mpi

    def _why_nonblocking_goes_to_mpi(self) -> str:
        if self._parent:
            return "nonblocking call before the set-up that Idup put off"
        engine = self._session.nonblocking_engine
        return engine.reason if engine.name == "mpi" else ""

    def Free(self) -> None:
        """Never waits for other ranks. Calls in flight go on to their end."""
        super().Free()
        self._route = self._parent = None

    def free(self) -> None:
        super().free()
        self._route = self._parent = None

    # ---- What happens, and where ----

    def explain(
        self, collective: str, nbytes: int = 0, *, root: int = 0, blocking: bool = True
    ) -> Explanation:
        """How such a call would run, and why. `nbytes` counts the blocks of all ranks."""
        return explain(self._session, collective, nbytes, root, blocking)

    def stats(self) -> Stats:
        """This rank's counts of the calls that ran here, and of those handed to MPI."""
        if self._parent:
            return Stats(handed_to_mpi=dict(self._early_hand_overs))
        return self._session.stats()

    @property
    def topology(self) -> RankGraph:
        session = self._session
        return session.plans.circumstances.topology.seen_from(session.rank)

    # ---- Beyond MPI ----

    def empty(self, shape: Any, dtype: DTypeLike = float) -> NDArray[Any]:
        """Collective. An array that the ranks of this host read with no staging."""
        return self._session.regions.allocate(shape, dtype)

    def exact_sum(self, values: ArrayLike) -> float:
        """Collective. What `math.fsum` gives for all ranks' values together."""
        try:
            total = accumulate(values)
        except (TypeError, ValueError) as error:
            raise BadType(f"exact_sum: {error}") from None
        self.Allreduce(MPI.IN_PLACE, total)
        return round_total(total)

    def stream(self) -> Stream:
        """A new queue for calls that run in order while the caller goes on."""
        return Stream(self)

    def batch_send_recv(
        self, sends: Iterable[tuple[Any, int]] = (), receives: Iterable[tuple[Any, int]] = ()
    ) -> None:
        """Runs all the transfers, each a (buffer, rank), at once. Only those ranks take part."""
        batch_send_recv(self._session, sends, receives, "batch_send_recv")

    def one_sided(self) -> OneSided:
        """Collective. A service for puts into and gets from the memory that ranks register."""
        return OneSided(self._session, MPI.Intracomm(self))

    # ---- Errors and recovery ----

    @property
    def status(self) -> Status:
        if self._route is None:
            return Status.READY if self and self._parent else Status.INVALID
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


for _collective in Collective:
    _checked = vars(Comm)[_collective.method]
    setattr(Comm, _collective.method, fast_method(Comm, _collective, _checked))


def wrap_world() -> Comm:
    return Comm(MPI.COMM_WORLD)
