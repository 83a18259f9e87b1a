"""Decides and lowers each kind of call once."""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from hccl_mpi._native import lib
from hccl_mpi.arguments.memory import HandOver
from hccl_mpi.config import Options
from hccl_mpi.elements import ORDERED_USER_OP, USER_OP
from hccl_mpi.errors import BadValue
from hccl_mpi.executors import Call, Choice, Decision, Forced, Link, select
from hccl_mpi.executors.forcing import resolve
from hccl_mpi.executors.registry import Executor
from hccl_mpi.executors.selector import select_for_user_op, select_given
from hccl_mpi.logs import log_plan
from hccl_mpi.problems import Problem
from hccl_mpi.runtime.lowering import lower
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.topology import Topology

if TYPE_CHECKING:
    from hccl_mpi.tuning import Tuning

CACHE_BYTES = 8 << 20
# An op may need its vector whole, so we never split it. An MPI that does wins on longer ones.
LONGEST_WHOLE_VECTOR = 128 << 10

# A plan's label is an index into this: (executor, algorithm per level, link).
labels: list[tuple[str, tuple[str, ...], str]] = []
_lock = threading.RLock()


@dataclass(frozen=True)
class Circumstances:
    """All that a decision rests on besides the call. It is the same on every rank."""

    topology: Topology
    shared_memory: bool
    single_copy: bool
    crowded: bool
    options: Options
    tuning: "Tuning | None" = None
    mpi_cuts_user_ops: bool = False  # In a long Allreduce, if the op commutes.

    def call(self, collective: Collective, size_class: int, root: int) -> Call:
        return Call(
            collective,
            self.topology,
            size_class,
            root,
            self.shared_memory,
            self.single_copy,
            self.crowded,
            self.options.deterministic == "strict",
            self.options.buffer_size,
        )

    def decide(
        self,
        collective: Collective,
        size_class: int,
        root: int,
        own: Executor | None = None,
        op: int = lib.HCCL_KERNEL_OR_NO_OP,
    ) -> Decision:
        """`op` is an `hccl_op_kind`. Raises HandOver if the vector is too long for a user's op."""
        call = self.call(collective, size_class, 0 if own else root)
        forced: Forced | None = self.options.algo
        try:
            decision = self._select(call, own, op)
        except Problem as problem:
            raise BadValue.of(problem) from None
        if forced and resolve(forced.request(call.collective), call.collective).link:
            return decision
        return self._on_the_engines_link(decision)

    def _select(self, call: Call, own: Executor | None, op: int) -> Decision:
        if op == lib.HCCL_KERNEL_OR_NO_OP:
            preset: Choice | None = self.tuning.preset(call) if self.tuning else None
            return select_given(call, own) if own else select(call, self.options.algo, preset)
        commutes = op != lib.HCCL_DOES_NOT_COMMUTE
        if own:
            strict = call.strict or not commutes
            return select_given(call._replace(whole_blocks=True, strict=strict), own)
        code = USER_OP if commutes else ORDERED_USER_OP
        is_long = call.collective is Collective.ALLREDUCE and call.nbytes > LONGEST_WHOLE_VECTOR
        if is_long and commutes and self.mpi_cuts_user_ops and not call.strict:
            raise HandOver("user-defined op on a long vector, which this MPI splits", code)
        if decision := select_for_user_op(call, commutes, self.options.algo):
            return decision
        raise HandOver("user-defined op on a vector too long for buffer_size", code)

    def _on_the_engines_link(self, decision: Decision) -> Decision:
        setting = self.options.engine
        link: Link | None = setting.link
        if link is None or link is decision.link or not decision.call.offers(link):
            return decision
        reason = f"{decision.reason}; the link is that of the engine {setting.word}"
        return replace(decision, link=link, reason=reason)


class Plans:
    """One rank's plans, by the key under which C looks them up. The oldest are dropped first."""

    def __init__(self, circumstances: Circumstances, rank: int) -> None:
        self.circumstances = circumstances
        self.rank = rank
        # A string in place of a plan is the reason why MPI runs such calls.
        self.by_key: dict[int, bytes | str] = {}
        self.nbytes = 0

    def find(
        self,
        collective: Collective,
        longest: int,
        root: int,
        in_place: bool,
        own: Executor | None = None,
        op: int = lib.HCCL_KERNEL_OR_NO_OP,
    ) -> bytes:
        """With the executor of a user's operator, `root` is the operator's number."""
        size_class = lib.hccl_size_class(collective, self.circumstances.topology.size, longest)
        key = lib.hccl_plan_key(collective, root, in_place, op, size_class)
        with _lock:
            if isinstance(cached := self.by_key.get(key), bytes):
                return cached
            try:
                decision = self.circumstances.decide(collective, size_class, root, own, op)
            except HandOver as hand_over:
                self._keep(key, hand_over.reason)
                raise
            label = label_of(decision.executor.name, decision.levels, decision.link)
            plan = lower(decision, self.rank, in_place, label)
            log_plan(self.circumstances.options, self.rank, decision, plan)
            self._keep(key, plan)
            return plan

    def _keep(self, key: int, plan: bytes | str) -> None:
        self.nbytes += len(plan) - len(self.by_key.pop(key, ""))
        while self.by_key and self.nbytes > CACHE_BYTES:
            self.nbytes -= len(self.by_key.pop(next(iter(self.by_key))))
        self.by_key[key] = plan

    def clear(self) -> None:
        with _lock:
            self.by_key.clear()
            self.nbytes = 0


@lru_cache(maxsize=16)
def shared_plans(circumstances: Circumstances, rank: int) -> Plans:
    """Communicators of one shape share their plans, so that a short-lived one starts fast."""
    return Plans(circumstances, rank)


def label_of(executor: str, levels: tuple[str, ...], link: Link) -> int:
    label = executor, levels, str(link)
    with _lock:
        if label not in labels:
            labels.append(label)
        return labels.index(label)
