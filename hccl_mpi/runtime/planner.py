"""Decides and lowers the calls that the plan table in csrc/call lacks.

A plan is a pure function of a planner and a question, and needs no MPI. So another process can make
it, when this one's Python cannot run.
"""

import itertools
import os
import pickle
import signal
import struct
import sys
from array import array
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from hccl_mpi.gc_pause import collection_paused
from hccl_mpi.native import lib
from hccl_mpi.observe.logs import log_plan
from hccl_mpi.observe.signatures import label_of
from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import Fallback, InputError
from hccl_mpi.rules import neighborhood_choice, neighborhood_unsliced_past
from hccl_mpi.runtime.config import Options
from hccl_mpi.schedule.call import LARGE_JOB_RANKS, Call
from hccl_mpi.schedule.collectives import CALL_KINDS, Collective, Neighborhood
from hccl_mpi.schedule.neighbors import Neighbors
from hccl_mpi.schedule.plan import pack
from hccl_mpi.topology import Topology
from hccl_mpi.topology.profile import Profile

if TYPE_CHECKING:
    from hccl_mpi.executors.registry import Executor
    from hccl_mpi.selection import Decision
    from hccl_mpi.selection.tuning import Tuning

# By the number that a user's operator has in place of a root.
operators: dict[int, "Executor"] = {}

_select: Callable[..., "Decision"] | None = None
_numbers = itertools.count(1)
_LENGTH = struct.Struct("N")


def load_selector() -> Callable[..., "Decision"]:
    """With all executors and algorithms, which a job on one host may never need. Once Python is
    ending it can import nothing, and without an earlier import only another process can plan."""
    global _select
    if not (_select and sys.is_finalizing()):
        with collection_paused():
            from hccl_mpi.selection import select
        _select = select
    return _select


class Question(NamedTuple):
    """`hccl_plan_question`, and the lists that csrc/call/plan_table.c puts after it."""

    collective: int
    root: int
    in_place: int
    op_kind: int
    size_class: int
    rank: int
    is_cartesian: int
    members: tuple[int, ...]
    destinations: tuple[int, ...] = ()
    sources: tuple[int, ...] = ()

    @classmethod
    def read(cls, packed: bytes) -> "Question":
        numbers = iter(array("q", packed))
        fields: list[Any] = list(itertools.islice(numbers, cls._fields.index("members")))
        fields += (tuple(itertools.islice(numbers, length)) for length in numbers)
        return cls(*fields)


class Planner(NamedTuple):
    """All that the plans of a family of communicators rest on. It is the same on every rank."""

    actual: Topology
    table: Topology | None  # It replaces the actual topology.
    options: Options
    tuning: "Tuning | None" = None
    profile: Profile = Profile()
    why_no_segments: str = ""
    can_read_peers: bool = False
    oversubscribed: bool = False
    mpi_vendor: str = ""
    number: int = 0  # Under which the plan table keeps its plans.

    def numbered(self, **changes: Any) -> "Planner":
        return self._replace(**changes, number=next(_numbers))

    def answer(self, packed: bytes) -> bytes:
        """A plan, or one byte: the `hccl_reason` why MPI runs such calls."""
        asked = Question.read(packed)
        # A large job's plan has so many objects that looking for cycles would be much of its time.
        with collection_paused() if len(asked.members) >= LARGE_JOB_RANKS else nullcontext():
            return self._plan(asked)

    def _plan(self, asked: Question) -> bytes:
        context, kind = plan_context(self, asked.members), CALL_KINDS[asked.collective]
        if isinstance(kind, Neighborhood):
            lists = asked.sources, asked.destinations
            return context.plan_neighbors(
                Neighbors(asked.rank, *lists, bool(asked.is_cartesian)), kind
            )
        if isinstance(kind, Collective):
            call, operator = context.call(kind, asked.size_class, asked.root, asked.op_kind), None
        else:
            call = context.call(Collective.ALLREDUCE, asked.size_class, 0, asked.op_kind)
            operator = operators[asked.root]
        try:
            decision = context.decide(call, operator) if operator else context.recall(call)
        except Fallback as fallback:
            return bytes([getattr(lib, f"HCCL_{fallback.reason.name}")])
        label = label_of(decision.executor.name, decision.levels, decision.link)
        plan = decision.plan(asked.rank, bool(asked.in_place), label)
        log_plan(self.options.debug_topics, asked.rank, decision, plan)
        return plan


class PlanContext:
    """What a planner knows of some of its family's ranks, in some order."""

    def __init__(self, planner: Planner, members: tuple[int, ...]) -> None:
        self.planner = planner
        actual = planner.actual.subset(members)
        self.topology = planner.table.subset(members) if planner.table else actual
        self.why_unshared = planner.why_no_segments
        if actual.host_count == actual.size:
            self.why_unshared = "no two ranks share a host"
        if planner.options.links == "p2p":
            self.why_unshared = "links is p2p"
        self.shared_memory = not self.why_unshared
        self.single_copy = self.shared_memory and planner.can_read_peers
        self._decisions: dict[object, Decision] = {}

    def call(
        self,
        collective: Collective,
        size_class: int = 0,
        root: int = 0,
        op_kind: int = lib.HCCL_KERNEL_OR_NO_OP,
    ) -> Call:
        planner = self.planner
        return Call(
            collective,
            self.topology,
            size_class,
            root,
            self.shared_memory,
            self.single_copy,
            planner.oversubscribed,
            planner.options.deterministic == "strict",
            planner.options.buffer_size,
            op_kind,
            _splits_user_ops(planner.mpi_vendor, self.topology.size),
            planner.profile,
        )

    def decide(self, call: Call, operator: "Executor | None" = None) -> "Decision":
        tuning, options = self.planner.tuning, self.planner.options
        preset, engine = tuning.preset(call) if tuning else None, options.engine
        return load_selector()(call, options.algo, preset, operator, (engine.word, engine.link))

    def recall(self, call: Call) -> "Decision":
        """As `decide`, but once for all roots that stand alike, in place or not."""
        # These may name a user's algorithm, which is verified for each root.
        if self.planner.options.algo or self.planner.tuning:
            return self.decide(call)
        around_root = (len(layer.group_with(call.root)) for layer in self.topology.layers)
        kind = call.collective, call.nbytes, call.op_kind, call.root == 0, *around_root
        if kind not in self._decisions:
            self._decisions[kind] = self.decide(call)
        return self._decisions[kind]._replace(call=call)

    def plan_neighbors(self, neighbors: Neighbors, kind: Neighborhood) -> bytes:
        """It holds for every size."""
        call = self.call(Collective.ALLTOALLV)
        executor, link, slice_bytes, lanes = neighborhood_choice(call)
        # A single copy makes a rank wait for its reader, which is safe if it waits for it anyway.
        is_two_way = {peer for peer in neighbors.destinations if peer >= 0} <= {*neighbors.sources}
        return pack(
            neighbors.program(kind.gathers),
            link=link,
            slice_bytes=slice_bytes,
            lanes=lanes,
            label=label_of(executor, (executor,), link),
            races_links=self.single_copy and is_two_way and not kind.gathers,
            unsliced_past=neighborhood_unsliced_past(call, kind.gathers) if is_two_way else 0,
        )


plan_context = lru_cache(maxsize=256)(PlanContext)
# Families that are set up alike share their plans, so that a short-lived one starts fast.
shared_planner = lru_cache(maxsize=16)(Planner.numbered)


def _splits_user_ops(vendor: str, size: int) -> bool:
    """Whether MPI's Allreduce gives a user's op pieces of a long vector, as seen on 2 to 8 ranks.
    MPICH never does."""
    return vendor == "Open MPI" or (vendor == "Intel MPI" and size.bit_count() == 1)


def _close_inherited_files() -> None:
    """They are MPI's and the program's. Some Pythons close a range number by number, which takes
    minutes under a container's limit of a billion."""
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 2}:
        with suppress(OSError):  # One was the listing's own.
            os.close(descriptor)


def serve() -> None:
    """In a process of its own, for csrc/to_python/planner_process.c on the standard input."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _close_inherited_files()
    unpickle = lru_cache(maxsize=16)(pickle.loads)
    with open(0, "rb") as questions, open(0, "wb", closefd=False) as answers:

        def receive() -> bytes:
            return questions.read(*_LENGTH.unpack(questions.read(_LENGTH.size)))

        while questions.peek():
            planner, question = unpickle(receive()), receive()
            try:
                plan, error = planner.answer(question), b""
            except InputError as problem:
                plan, error = b"", str(problem).encode()
            answers.writelines(_LENGTH.pack(len(each)) + each for each in (plan, error))
            answers.flush()
