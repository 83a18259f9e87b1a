"""Decides and lowers each kind of call once."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from hccl_mpi.errors import BadValue
from hccl_mpi.executors import Call
from hccl_mpi.executors.profile import Profile
from hccl_mpi.executors.registry import Executor
from hccl_mpi.native import lib
from hccl_mpi.observe.logs import log_plan
from hccl_mpi.observe.plan_labels import label_of
from hccl_mpi.result_codes import Fallback, InputError
from hccl_mpi.runtime.config import Options
from hccl_mpi.schedule.collectives import Collective, UserDefined
from hccl_mpi.selection import Decision, select
from hccl_mpi.topology import Topology

if TYPE_CHECKING:
    from hccl_mpi.selection.tuning import Tuning

CACHE_BYTES = 8 << 20

_lock = threading.RLock()


@dataclass(frozen=True)
class PlanContext:
    """All that a decision rests on besides the call. It is the same on every rank."""

    topology: Topology
    shared_memory: bool
    single_copy: bool
    oversubscribed: bool
    options: Options
    tuning: "Tuning | None" = None
    mpi_splits_user_ops: bool = False
    profile: Profile = Profile()  # noqa: RUF009

    def call(
        self,
        collective: Collective,
        size_class: int = 0,
        root: int = 0,
        op_kind: int = lib.HCCL_KERNEL_OR_NO_OP,
    ) -> Call:
        return Call(
            collective,
            self.topology,
            size_class,
            root,
            self.shared_memory,
            self.single_copy,
            self.oversubscribed,
            self.options.deterministic == "strict",
            self.options.buffer_size,
            op_kind,
            self.mpi_splits_user_ops,
            self.profile,
        )

    def decide(self, call: Call, operator: Executor | None = None) -> Decision:
        preset, engine = self.tuning.preset(call) if self.tuning else None, self.options.engine
        try:
            return select(call, self.options.algo, preset, operator, (engine.word, engine.link))
        except InputError as error:
            raise BadValue.of(error) from None


class Plans:
    """One rank's plans, by the key under which C looks them up. The oldest are dropped first."""

    def __init__(self, context: PlanContext, rank: int) -> None:
        self.context = context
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
        operator: Executor | None = None,
        op_kind: int = lib.HCCL_KERNEL_OR_NO_OP,
    ) -> bytes:
        """With the executor of a user's operator, `root` is the operator's number."""
        size_class = lib.hccl_size_class(collective, self.context.topology.size, longest)
        kind = UserDefined.OPERATOR if operator else collective
        key = lib.hccl_plan_key(kind, root, in_place, op_kind, size_class)
        with _lock:
            if isinstance(cached := self.by_key.get(key), bytes):
                return cached
            call = self.context.call(collective, size_class, 0 if operator else root, op_kind)
            try:
                decision = self.context.decide(call, operator)
            except Fallback as fallback:
                self._keep(key, fallback.reason)
                raise
            label = label_of(decision.executor.name, decision.levels, decision.link)
            plan = decision.plan(self.rank, in_place, label)
            log_plan(self.context.options.debug_topics, self.rank, decision, plan)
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
def shared_plans(context: PlanContext, rank: int) -> Plans:
    """Communicators of one shape share their plans, so that a short-lived one starts fast."""
    return Plans(context, rank)
