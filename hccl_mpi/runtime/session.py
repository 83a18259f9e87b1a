"""The state behind one communicator: its plans, its part of the C runtime, and its failure."""

import weakref
import zlib
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from mpi4py import MPI

from hccl_mpi._native import ffi, lib
from hccl_mpi.arguments.binding import Binding, bind, signature_only
from hccl_mpi.arguments.calls import Invocation, check_call, check_root
from hccl_mpi.arguments.memory import HandOver
from hccl_mpi.arguments.neighbors import check_neighbor_call
from hccl_mpi.config import Options
from hccl_mpi.diagnosis import watch
from hccl_mpi.diagnosis.batch_inquiry import BatchInquiry
from hccl_mpi.diagnosis.inquiry import Inquiry
from hccl_mpi.diagnosis.verdicts import Verdict, verdict_on_fault
from hccl_mpi.errors import BadValue, HcclError
from hccl_mpi.executors.registry import Executor
from hccl_mpi.extension import BoundCall, native
from hccl_mpi.logs import log_entry, logger
from hccl_mpi.problems import Result
from hccl_mpi.runtime import lifetime
from hccl_mpi.runtime.engines import threads_may_call_mpi
from hccl_mpi.runtime.neighborhoods import NeighborPlans, neighbors_in, shared_neighbor_plans
from hccl_mpi.runtime.plans import Plans
from hccl_mpi.runtime.setup import Setup
from hccl_mpi.runtime.usage import Stats, Tally, retire, stats_of
from hccl_mpi.schedule.collectives import Collective, Neighborhood

if TYPE_CHECKING:
    from hccl_mpi.runtime.regions import Regions

    class NativeSession:
        """See csrc/python/session.c."""

        setup: Setup
        fast_plans: dict[int, bytes | str]
        suspended: bool
        key: int
        address: int

        def __init__(self, setup: Setup, key: int) -> None: ...
        def derive(self, setup: Setup | None, serial: int = ..., /) -> Self: ...
        def set_neighborhood(self, address: int, /) -> None: ...

else:
    NativeSession = native.NativeSession


class Session(NativeSession):
    """C makes it with no `__init__`, and each part is made when it is first needed."""

    verdict: Verdict | None = None
    pending_abort: Verdict | None = None  # From a thread that may not call MPI.
    verdict_was_raised = False
    _neighbor_plans: NeighborPlans | None = None

    @property
    def rank(self) -> int:
        return self.setup.rank

    @property
    def size(self) -> int:
        return self.setup.size

    @property
    def options(self) -> Options:
        return self.setup.options

    @cached_property
    def comm(self) -> Any:
        return ffi.cast("hccl_comm *", self.address)

    @cached_property
    def plans(self) -> Plans:
        return self.setup.plans

    @cached_property
    def regions(self) -> "Regions":
        from hccl_mpi.runtime.regions import Regions

        return Regions(self)

    @cached_property
    def tally(self) -> Tally:
        weakref.finalize(self, retire, tally := Tally()).atexit = False
        return tally

    @cached_property
    def inquiry(self) -> Inquiry:
        return Inquiry()

    @cached_property
    def batch_inquiry(self) -> BatchInquiry:
        return BatchInquiry()

    @cached_property
    def abort_handlers(self) -> list[Callable[[HcclError], object]]:
        return []

    @cached_property
    def kept(self) -> list[Any]:
        """Buffers of failed calls, which MPI may still be reading."""
        return []

    @cached_property
    def _groups_made(self) -> Counter[tuple[tuple[int, ...], int]]:
        return Counter()

    def stats(self) -> Stats:
        return stats_of(lib.hccl_comm_status(self.comm)) + self.tally.stats()

    # ---- Children. They inherit the options, and making one sends nothing. ----

    def duplicate(self, comm: MPI.Intracomm | None) -> Self:
        """`comm` is None while MPI is still making it."""
        return self._child(self.derive(self.setup), comm)

    def subset(self, comm: MPI.Intracomm) -> Self | None:
        """All ranks call it, also those for which `comm` is null."""
        if not comm:
            self.derive(None)
            return None
        return self._child(self.derive(self.setup.of_child(comm)), comm)

    def subset_by_tag(self, comm: MPI.Intracomm, tag: int) -> Self:
        """Only the ranks of `comm` call it, so they count their calls apart."""
        setup = self.setup.of_child(comm)
        self._groups_made[made := (setup.members, int(tag))] += 1
        serial = self._groups_made[made] << 32 | zlib.crc32(repr(made).encode())
        return self._child(self.derive(setup, serial), comm)

    def _child(self, child: Self, comm: MPI.Intracomm | None) -> Self:
        if self.setup.options.trace:
            from hccl_mpi import tracing

            tracing.name_tracks(child, comm.Get_name() if comm else "")
        return child

    def exchange_contexts(self, comm: MPI.Intracomm) -> list[int]:
        """Collective. Without it a rank's first message through MPI waits for its receiver."""
        table = np.empty(self.size, np.int32)
        comm.Allgather(np.array(lib.hccl_comm_context(self.comm), np.int32), table)
        if not table.all():
            raise HcclError("too many live communicators: free some of them", Result.UNAVAIL)
        contexts: list[int] = table.tolist()
        if not lib.hccl_set_contexts(self.comm, contexts):
            raise MemoryError
        return contexts

    # ---- Calls ----

    def find_neighbors(self, comm: MPI.Intracomm) -> NeighborPlans:
        if self._neighbor_plans is None:
            if not isinstance(comm, MPI.Topocomm) or comm.Get_topology() == MPI.UNDEFINED:
                message = "the communicator has no topology, expected one from Create_cart or kin"
                raise BadValue(message, error_class=MPI.ERR_TOPOLOGY)
            circumstances = self.plans.circumstances
            self._neighbor_plans = shared_neighbor_plans(circumstances, neighbors_in(comm))
            if self.fast_plans is self.plans.by_key:
                self.set_neighborhood(self._neighbor_plans.address)
        return self._neighbor_plans

    def bind(self, call: Invocation, own: Executor | None = None, number: int = 0) -> BoundCall:
        """Checks the call in full. Raises HandOver if only MPI can run it.

        A user's operator brings its own executor and its number.
        """
        if isinstance(call.collective, Neighborhood):
            plans = self._neighbor_plans
            assert plans is not None
            binding = self._logged(bind(check_neighbor_call(call, plans.neighbors)))
            plan = plans.allgather if call.collective.gathers else plans.alltoall
            return self._bound(plan, binding)
        checked = check_call(call, self.rank, self.size)
        if own:
            checked.root = number
        binding = self._logged(bind(checked))
        if not self.options.engine.replays:
            self.plans.clear()
        kind = call.collective, binding.arguments.longest_block, checked.root, checked.in_place
        plan = self.plans.find(*kind, own, lib.hccl_kind_of_op(binding.arguments))
        return self._bound(plan, binding)

    def _logged(self, binding: Binding) -> Binding:
        if self.options.logs_entries:
            log_entry(self.rank, binding.arguments)
        return binding

    def compare_signatures(
        self, call: Invocation, hand_over: HandOver, blocking: bool = True
    ) -> None:
        """Before a call goes to MPI, where a disagreement would hang or corrupt."""
        self.check_ready()
        if self.options.checks_signatures or self.options.timeout:
            root = check_root(call.root, self.size)
            binding = signature_only(call.collective, root, hand_over.op)
            barrier = self._bound(self.plans.find(Collective.BARRIER, 0, 0, False), binding)
            barrier.run() if blocking else self.launch((barrier,))

    def _bound(self, plan: bytes, binding: Binding) -> BoundCall:
        arguments = ffi.buffer(binding.arguments)
        bound: BoundCall = native.bind_checked(self, plan, arguments, binding)
        return bound

    def launch(self, calls: tuple[BoundCall, ...], with_request: bool = False) -> int:
        self.check_ready()
        handle: int = native.launch(calls, with_request)
        return handle

    # ---- Failure. C calls `attend`, `interrupted` and the two that raise. ----

    def check_ready(self) -> None:
        if self.suspended:
            self.raise_failure(None)

    def suspend(self) -> None:
        self.suspended = True
        lib.hccl_comm_suspend(self.comm)

    def abort(self, reason: str) -> None:
        message = f"rank {self.rank} aborted the communicator{': ' if reason else ''}{reason}"
        verdict = Verdict("error", message, Result.SUSPENDING)
        if threads_may_call_mpi() or MPI.Is_thread_main():
            watch.pronounce(self, verdict)
        else:
            self.pending_abort = verdict
            self.suspend()

    def restart(self) -> None:
        """Once no rank is in a call, and no traffic is left."""
        with watch.lock:
            lib.hccl_comm_reset(self.comm, self.key + 1)  # Notices of the old error find no one.
            self.suspended = self.verdict_was_raised = False
            self.verdict = self.pending_abort = None
            lifetime.failed_sessions.discard(self)
            self.inquiry, self.batch_inquiry = Inquiry(), BatchInquiry()
        self.kept.clear()  # Outside the lock, as it may run finalizers.
        native.release_ended()

    def attend(self) -> None:
        if self.pending_abort:
            watch.pronounce(self, self.pending_abort)
        watch.attend()

    def interrupted(self, belongings: Any) -> None:
        self.kept.append(belongings)
        message = f"rank {self.rank} was interrupted by an exception while it waited in a call"
        watch.pronounce(self, Verdict("error", message, Result.REMOTE))

    def fail(self, verdict: Verdict) -> None:
        """The first verdict stands."""
        if self.verdict:
            return
        self.verdict, self.suspended = verdict, True
        lifetime.failed_sessions.add(self)
        if lib.hccl_comm_status(self.comm).has_nonblocking_call:
            # MPI's own Waitall can only report an error code.
            logger.error("rank %d: %s", self.rank, verdict.message)
        lib.hccl_comm_fail(self.comm)
        for handler in self.abort_handlers:
            try:
                handler(verdict.error())
            except Exception:
                logger.exception("an abort handler raised")

    def raise_failure(self, belongings: Any) -> NoReturn:
        """`belongings` is None for a call that was refused before it began."""
        if belongings is not None:
            self.kept.append(belongings)
        status = lib.hccl_comm_status(self.comm)
        if not self.verdict and status.fault:
            watch.pronounce(self, verdict_on_fault(self.rank, status))
        if self.pending_abort:
            watch.pronounce(self, self.pending_abort)
        with watch.lock:  # Another thread may still be running the abort handlers.
            verdict = self.verdict
        if not verdict:
            raise HcclError(_SUSPENDED, Result.SUSPENDING)
        if status.receives_linger:
            verdict = verdict._replace(message=f"{verdict.message}\n{_LINGERING}")
        if self.verdict_was_raised and belongings is None:
            message = f"{_SUSPENDED}. The cause: {verdict.message}"
            verdict = verdict._replace(message=message, code=Result.SUSPENDING)
        self.verdict_was_raised = True
        raise verdict.error()

    def raise_earlier_failure(self) -> NoReturn:
        raise HcclError("the call was ended by an error before resume()", Result.SUSPENDING)


_SUSPENDED = "the communicator is suspended until all its ranks call resume()"
_LINGERING = "MPI cannot cancel a receive that has begun: leave its buffer alone until resume()"
