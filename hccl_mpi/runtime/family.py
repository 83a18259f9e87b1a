"""What a communicator that was set up shares with all that are made from it."""

import pickle
from typing import TYPE_CHECKING, Any

from mpi4py import MPI

from hccl_mpi.native import ffi, lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import Reason
from hccl_mpi.runtime.config import EngineSetting, Options
from hccl_mpi.runtime.fabric import Fabric
from hccl_mpi.runtime.helper_process import python_command
from hccl_mpi.runtime.mesh_rules import mesh_rules
from hccl_mpi.runtime.planner import Planner, load_selector, plan_context, shared_planner
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.topology import Topology

if TYPE_CHECKING:
    from hccl_mpi.selection.tuning import Tuning

_ENGINE_CODES = {"host": lib.HCCL_HOST, "aicpu": lib.HCCL_AICPU, "mpi": lib.HCCL_MPI_ITSELF}


class Engine(NamedTuple):
    """Who runs a call: the calling thread (host), the native thread (AICPU), or MPI."""

    name: str
    reason: str

    @property
    def code(self) -> int:
        return int(_ENGINE_CODES[self.name])


def choose_engine(
    setting: EngineSetting, has_threads: bool, is_alone: bool, blocking: bool
) -> Engine:
    """`has_threads` if all ranks have MPI_THREAD_MULTIPLE: they must all choose alike."""
    if not has_threads:
        if blocking:
            return Engine("host", "a rank lacks MPI_THREAD_MULTIPLE or a thread")
        return Engine("mpi", Reason.NO_THREADS.value)
    if setting.engine != "auto":
        return Engine(setting.engine, f"engine is {setting.word}")
    if is_alone:
        return Engine("host", "one rank only copies")
    if blocking:
        return Engine("host", "the caller waits anyway")
    return Engine("aicpu", "the call goes on while the caller works")


def _has_users_algorithms() -> bool:
    from hccl_mpi.executors.registry import executors

    return any(each.in_order is None for kind in Collective for each in executors(kind))


class Family:
    """It fills in an `hccl_family`, from which C makes the communicators."""

    def __init__(
        self,
        fabric: Fabric,
        members: tuple[int, ...],
        options: Options,
        table: Topology | None,
        tuning: "Tuning | None",
        serves_compiled_code: bool,
    ) -> None:
        """`members` has each rank's rank in the fabric. `table` replaces the true topology."""
        self.fabric, self.members, self.options = fabric, members, options
        self.serves_compiled_code = serves_compiled_code
        actual, rank = fabric.topology.subset(members), members.index(fabric.rank)
        planner = Planner(
            actual,
            table,
            options,
            tuning,
            fabric.profile.with_measured(dict(tuning.profile)) if tuning else fabric.profile,
            fabric.why_unshared,
            fabric.single_copy,
            fabric.oversubscribed,
            MPI.get_vendor()[0],
        )
        self.planner = shared_planner(planner)
        context = plan_context(self.planner, tuple(range(len(members))))
        told, host = context.topology, actual.hosts[actual.host_of(rank)]
        # A rank table can part the ranks of a host, but never join those of two.
        local = {other for other in host if told.host_of(other) == told.host_of(rank)}
        # The ranks with which this one shares memory, itself included.
        self.local_ranks = local if context.shared_memory and len(local) > 1 else set()
        self._owners: list[Any] = []
        self._described = ffi.new("hccl_family *", self._describe(rank, told, context.single_copy))
        self.address = int(ffi.cast("uintptr_t", self._described))

    def _describe(self, rank: int, told: Topology, single_copy: bool) -> dict[str, Any]:
        fabric, options, actual = self.fabric, self.options, self.planner.actual
        on_host, peers, members = fabric.place_on_host, [], []
        for other, member in enumerate(self.members):
            local_rank = on_host[member] if other in self.local_ranks else -1
            peers.append((member, local_rank, member not in on_host))
            places = actual.die_of(other), actual.host_of(other), actual.pod_of(other)
            in_table = other if told.connections else told.die_of(other)
            has_threads = fabric.has_threads[member]
            members.append((places, in_table if self.planner.table else 0, has_threads))
        settings = {
            "rank": rank,
            "size": len(peers),
            "fabric": fabric.transports,
            "peers": self._keep("hccl_peer[]", peers),
            "buffer_size": options.buffer_size,
            "checks_signatures": options.checks_signatures,
            "single_copy": single_copy,
            "tries_direct_calls": options.gpu_path == "direct",
            "copies_buffers": options.timeout is not None,
        }
        both = False, True
        engines = [
            [[choose_engine(options.engine, a, b, c).code for c in both] for b in both]
            for a in both
        ]
        return {
            "settings": settings,
            "members": self._keep("hccl_member[]", members),
            "die_count": actual.die_count,
            "engines": engines,
            "planner": self.planner.number,
            "rules": mesh_rules(self.planner),
            "keeps_plans": options.engine.replays,
            "logs_calls": options.logs_entries,
            "traces_calls": bool(options.trace),
            "serves_compiled_code": self.serves_compiled_code,
            "has_open_mpis_fortran": self.serves_compiled_code and fabric.has_open_mpis_fortran,
            **self._describe_planner_process(),
        }

    def _describe_planner_process(self) -> dict[str, Any]:
        """Another process would not have the user's own algorithms."""
        if (self.options.algo or self.planner.tuning) and _has_users_algorithms():
            load_selector()
            return {}
        words = python_command("hccl_mpi.runtime.planner", "serve")
        command = [self._keep("char[]", word) for word in words]
        pickled = pickle.dumps(self.planner)
        return {
            "planner_command": self._keep("char *[]", [*command, ffi.NULL]),
            "pickled_planner": self._keep("char[]", pickled),
            "pickled_bytes": len(pickled),
        }

    def _keep(self, c_type: str, value: Any) -> Any:
        self._owners.append(made := ffi.new(c_type, value))
        return made
