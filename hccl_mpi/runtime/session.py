"""The state of one communicator on this rank.

C makes it, with no `__init__`, so each part is made when it is first needed. Compiled programs use
it too, and so that they start soon, nothing here may import NumPy.
"""

from array import array
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from mpi4py import MPI

from hccl_mpi.arguments.invocation import Invocation
from hccl_mpi.errors import BadValue, HcclError
from hccl_mpi.native import BoundCall, entry, ffi, lib
from hccl_mpi.observe.counts import REASONS, SessionCounts
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.config import Options
from hccl_mpi.runtime.family import Engine, Family, choose_engine
from hccl_mpi.runtime.faults.watchdog import FaultMonitor
from hccl_mpi.runtime.planner import PlanContext, Planner, plan_context
from hccl_mpi.runtime.shared_memory import usual_ring_bytes

if TYPE_CHECKING:

    class NativeSession:
        """See csrc/to_python/session.c, and `communicator` in csrc/call."""

        rank: int
        size: int
        key: int
        address: int
        family: Family
        parent: Any
        queues: list[Any]
        packed_members: bytes
        packed_hand_overs: bytes
        suspended: bool
        shape: int
        queues_made: int

        def make_queue(self) -> Self: ...

else:
    NativeSession = entry.NativeSession


class Session(NativeSession):
    object_buffers: Any = None  # Of the lower-case collectives.

    @property
    def options(self) -> Options:
        return self.family.options

    @cached_property
    def comm(self) -> Any:
        return ffi.cast("hccl_comm *", self.address)

    @cached_property
    def monitor(self) -> FaultMonitor:
        return FaultMonitor()

    # ---- Its ranks, and how their calls run ----

    @cached_property
    def members(self) -> tuple[int, ...]:
        """Each rank's rank in the family."""
        return tuple(array("i", self.packed_members))

    @cached_property
    def fabric_ranks(self) -> list[int]:
        return [self.family.members[member] for member in self.members]

    @property
    def local_ranks(self) -> list[int]:
        """Those with which this one shares memory, itself included; or none."""
        found = [rank for rank, each in enumerate(self.members) if each in self.family.local_ranks]
        return found if len(found) > 1 else []

    @cached_property
    def planner(self) -> Planner:
        return self.family.planner

    def use_planner(self, planner: Planner) -> None:
        self.planner, self.shape = planner, planner.number

    @property
    def context(self) -> PlanContext:
        return plan_context(self.planner, self.members)

    def engine(self, blocking: bool) -> Engine:
        have_threads = all(self.family.fabric.has_threads[each] for each in self.fabric_ranks)
        return choose_engine(self.options.engine, have_threads, self.size == 1, blocking)

    def describe_sharing(self) -> str:
        if why := self.context.why_unshared:
            return f"off, because {why}"
        fabric = self.family.fabric
        is_shrunk = fabric.smallest_ring < usual_ring_bytes(len(fabric.place_on_host))
        shrunk = f", with rings shrunk to {fabric.smallest_ring >> 10} KiB" if is_shrunk else ""
        reads = "on" if fabric.single_copy else "not permitted here"
        return f"on{shrunk}; single-copy reads are {reads}"

    def exchange_contexts(self, comm: MPI.Intracomm) -> list[int]:
        """Collective. Without it a rank's first message through MPI waits for its receiver."""
        table = array("i", [0]) * self.size
        table[self.rank] = lib.hccl_comm_context(self.comm)
        comm.Allreduce(MPI.IN_PLACE, table, MPI.BOR)  # A long Allgather would go round a ring.
        if not all(table):
            raise HcclError("too many live communicators: free some of them", Result.UNAVAIL)
        contexts: list[int] = table.tolist()
        if not lib.hccl_set_contexts(self.comm, contexts):
            raise MemoryError
        return contexts

    # ---- Calls ----

    def bind(
        self, call: Invocation, name: str = "", comm: MPI.Comm | None = None, operator: int = 0
    ) -> BoundCall:
        """For a call that cannot go to MPI. A neighbourhood collective needs `comm`, and a user's
        operator its number."""
        bound: BoundCall = entry.bind(self, comm, name, operator, *call)
        if bound.reason:
            runner = "an operator" if operator else "a stream"
            message = f"{name}: {runner} cannot run what goes to MPI ({REASONS[bound.reason]})"
            raise BadValue(message, Result.NOT_SUPPORT)
        return bound

    @cached_property
    def counts(self) -> SessionCounts:
        return SessionCounts()
