"""The state behind one communicator: its plans, its part of the C runtime, and its failure."""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from mpi4py import MPI

from hccl_mpi._native import ffi, lib
from hccl_mpi.arguments.binding import Binding, bind, signature_only
from hccl_mpi.arguments.calls import Invocation, check_call, check_root
from hccl_mpi.arguments.memory import HandOver
from hccl_mpi.diagnosis import watch
from hccl_mpi.diagnosis.verdicts import Verdict, verdict_on_fault
from hccl_mpi.elements import BFLOAT16
from hccl_mpi.errors import HcclError
from hccl_mpi.executors.registry import Executor
from hccl_mpi.logs import log_entry, logger
from hccl_mpi.problems import Result
from hccl_mpi.runtime import entry, lifetime
from hccl_mpi.runtime.engines import choose_engine, threads_may_call_mpi
from hccl_mpi.runtime.entry import BoundCall, native
from hccl_mpi.runtime.fabric import Fabric
from hccl_mpi.runtime.plans import Circumstances, shared_plans
from hccl_mpi.runtime.regions import Regions
from hccl_mpi.runtime.shared_memory import RING_SIZES, Segments
from hccl_mpi.runtime.usage import Stats, Usage, retire, stats_of
from hccl_mpi.schedule.collectives import Collective

Route = tuple[int, dict[int, bytes], "Session", bool]


class Wiring(NamedTuple):
    fabric: Fabric
    members: list[int]  # Each rank's rank in the fabric.
    contexts: list[int]
    neighbours: list[int]  # The ranks with which this one shares memory, itself included.
    segments: Segments | None
    why_unshared: str

    def describe_sharing(self) -> str:
        if self.why_unshared:
            return f"off, because {self.why_unshared}"
        ring = self.segments.smallest_ring if self.segments else RING_SIZES[0]
        shrunk = f", with rings shrunk to {ring >> 10} KiB" if ring < RING_SIZES[0] else ""
        reads = "on" if self.fabric.single_copy else "not permitted here"
        return f"on{shrunk}; single-copy reads are {reads}"


class Session:
    def __init__(
        self, rank: int, key: int, circumstances: Circumstances, wiring: Wiring, segments: list[Any]
    ) -> None:
        self.rank, self.size, self.key = rank, len(wiring.members), key
        self.options = circumstances.options
        self.wiring = wiring
        self.plans = shared_plans(circumstances, rank)
        self.blocking_engine = choose_engine(self.options.engine, self.size, blocking=True)
        self.nonblocking_engine = choose_engine(self.options.engine, self.size, blocking=False)
        self.handed_to_mpi: Counter[str] = Counter()
        self.transfers: dict[str, Usage] = {}
        self.suspended = False
        self.verdict: Verdict | None = None
        self.pending_abort: Verdict | None = None  # From a thread that may not call MPI.
        self.verdict_was_raised = False
        self.abort_handlers: list[Callable[[HcclError], object]] = []
        self.kept: list[Any] = []  # Buffers of failed calls, which MPI may still be reading.
        self.comm = self._make_comm(segments)
        self.regions = Regions(self)
        closing = weakref.finalize(
            self,
            _close,
            self.comm,
            wiring,
            rank,
            self.regions.mappings,
            self.handed_to_mpi,
            self.transfers,
        )
        closing.atexit = False
        native.release_ended()  # A call whose request was dropped keeps its communicator alive.
        watch.enrol(self)

    def _make_comm(self, segments: list[Any]) -> Any:
        wiring, fabric = self.wiring, self.wiring.fabric
        settings = {
            "rank": self.rank,
            "size": self.size,
            "key": self.key,
            "data": fabric.data.handle,
            "control": fabric.control.handle,
            "blocking_engine": self.blocking_engine.code,
            "nonblocking_engine": self.nonblocking_engine.code,
            "checks_signatures": self.options.checks_signatures,
            "shields_buffers": self.options.timeout is not None,
        }
        index = {rank: number for number, rank in enumerate(wiring.neighbours)}
        peers = [
            (member, *fabric.tag_layout(wiring.contexts[rank]), index.get(rank, -1))
            for rank, member in enumerate(wiring.members)
        ]
        comm = lib.hccl_comm_new(ffi.new("hccl_comm_settings *", settings), peers)
        if comm and wiring.segments:
            pids = [fabric.pids[wiring.members[rank]] for rank in wiring.neighbours]
            ring_bytes = wiring.segments.ring_bytes
            if not lib.hccl_attach_segments(
                comm, len(pids), segments, pids, ring_bytes, fabric.single_copy
            ):
                raise MemoryError
        if not comm:
            raise MemoryError
        return comm

    def route(self) -> Route:
        """What C needs for a call. With no plans in it, C declines all."""
        fast = self.options.engine.replays and not self.options.logs_entries
        address, plans = int(ffi.cast("uintptr_t", self.comm)), self.plans.by_key if fast else {}
        return address, plans, self, self.nonblocking_engine.name != "mpi"

    def stats(self) -> Stats:
        return stats_of(lib.hccl_comm_status(self.comm), self.handed_to_mpi, self.transfers)

    def count_transfers(self, name: str, nbytes: int, seconds: float) -> None:
        old = self.transfers.get(name, Usage())
        self.transfers[name] = Usage(old.calls + 1, old.nbytes + nbytes, old.seconds + seconds)

    # ---- Calls ----

    def bind(self, call: Invocation, own: Executor | None = None, number: int = 0) -> BoundCall:
        """Checks the call in full. Raises HandOver if only MPI can run it.

        A user's operator brings its own executor and its number.
        """
        checked = check_call(call, self.rank, self.size)
        if own:
            checked.root = number
        if any(side and side.element == BFLOAT16 for side in (checked.input, checked.output)):
            entry.admit_bfloat16()
        binding = bind(checked)
        if self.options.logs_entries:
            log_entry(self.rank, binding.arguments)
        if not self.options.engine.replays:
            self.plans.clear()
        longest = binding.arguments.longest_block
        plan = self.plans.find(checked.collective, longest, checked.root, checked.in_place, own)
        return self._bound(plan, binding)

    def compare_signatures(
        self, call: Invocation, hand_over: HandOver, blocking: bool = True
    ) -> None:
        """Before a call goes to MPI, where a disagreement would hang or corrupt."""
        self.check_ready()
        if self.options.checks_signatures or self.options.timeout:
            root = check_root(call.root, self.size)
            binding = signature_only(call.collective, root, hand_over.signature)
            barrier = self._bound(self.plans.find(Collective.BARRIER, 0, 0, False), binding)
            barrier.run() if blocking else self.launch((barrier,))

    def _bound(self, plan: bytes, binding: Binding) -> BoundCall:
        arguments = ffi.buffer(binding.arguments)
        bound: BoundCall = native.bind_checked(self.route(), plan, arguments, binding)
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
            self.key += 1  # So that notices about the old error find no one.
            lib.hccl_comm_reset(self.comm, self.key)
            self.suspended = self.verdict_was_raised = False
            self.verdict = self.pending_abort = None
            lifetime.failed_sessions.discard(self)
            watch.enrol(self)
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
            watch.pronounce(self, verdict_on_fault(self.rank, status.fault, status.mpi_error))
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


def _close(
    comm: Any,
    wiring: Wiring,
    rank: int,
    regions: dict[int, Any],
    handed_to_mpi: Counter[str],
    transfers: dict[str, Usage],
) -> None:
    retire(stats_of(lib.hccl_comm_status(comm), handed_to_mpi, transfers))
    lib.hccl_comm_free(comm)
    wiring.fabric.return_context(wiring.contexts[rank])
    if wiring.segments:
        wiring.segments.release(as_spare=True)
    for mappings in regions.values():
        for mapping in mappings:
            mapping.unmap()
