"""What the communicators with the same ranks and options share. Making one needs no message."""

from functools import lru_cache
from typing import TYPE_CHECKING

from mpi4py import MPI

from hccl_mpi.native import ffi
from hccl_mpi.runtime.config import Options
from hccl_mpi.runtime.engines import choose_engine
from hccl_mpi.runtime.fabric import Fabric
from hccl_mpi.runtime.plans import PlanContext, shared_plans
from hccl_mpi.runtime.shared_memory import usual_ring_bytes
from hccl_mpi.topology import Topology

if TYPE_CHECKING:
    from hccl_mpi.selection.tuning import Tuning

MOST_SUBSETS = 256


class Setup:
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
        self.rank, self.size = members.index(fabric.rank), len(members)
        self._table, self._tuning = table, tuning
        self.serves_compiled_code = serves_compiled_code
        actual = fabric.topology.subset(members)
        topology = table or actual
        self.why_unshared = _why_unshared(fabric, actual, options)
        shares = not self.why_unshared
        # The ranks with which this one shares memory, itself included.
        self.local_ranks = _local_ranks(actual, topology, self.rank) if shares else []
        single_copy = shares and fabric.single_copy
        context = PlanContext(
            topology,
            shares,
            single_copy,
            fabric.oversubscribed,
            options,
            tuning,
            _mpi_splits_user_ops(self.size),
            fabric.profile.with_measured(dict(tuning.profile)) if tuning else fabric.profile,
        )
        self.plans = shared_plans(context, self.rank)
        is_fast = options.engine.replays and not options.logs_entries
        self.fast_plans = self.plans.by_key if is_fast else {}
        facts = options.engine, self.size, all(fabric.has_threads[each] for each in members)
        self.blocking_engine = choose_engine(*facts, blocking=True)
        self.nonblocking_engine = choose_engine(*facts, blocking=False)
        self.settings_address = self._write_settings()

    def _write_settings(self) -> int:
        places = {rank: self.fabric.place_on_host[self.members[rank]] for rank in self.local_ranks}
        peers = [
            (member, places.get(rank, -1), member not in self.fabric.place_on_host)
            for rank, member in enumerate(self.members)
        ]
        self._peers = ffi.new("hccl_peer[]", peers)
        settings = {
            "rank": self.rank,
            "size": self.size,
            "fabric": self.fabric.transports,
            "peers": self._peers,
            "buffer_size": self.options.buffer_size,
            "blocking_engine": self.blocking_engine.code,
            "nonblocking_engine": self.nonblocking_engine.code,
            "checks_signatures": self.options.checks_signatures,
            "single_copy": self.plans.context.single_copy,
            "copies_buffers": self.options.timeout is not None,
        }
        self._settings = ffi.new("hccl_comm_settings *", settings)
        return int(ffi.cast("uintptr_t", self._settings))

    def of_child(self, comm: MPI.Intracomm) -> "Setup":
        """For a communicator of some of these ranks, in any order."""
        group = comm.Get_group()
        # MPICH 5.0 gives a grid that leaves ranks out the group of its parent.
        members = group.Translate_ranks(range(comm.Get_size()), self.fabric.group)
        group.Free()
        return _subset(self, tuple(members))

    def describe_sharing(self) -> str:
        if self.why_unshared:
            return f"off, because {self.why_unshared}"
        ring = self.fabric.smallest_ring
        is_shrunk = ring < usual_ring_bytes(len(self.fabric.place_on_host))
        shrunk = f", with rings shrunk to {ring >> 10} KiB" if is_shrunk else ""
        reads = "on" if self.fabric.single_copy else "not permitted here"
        return f"on{shrunk}; single-copy reads are {reads}"


@lru_cache(maxsize=MOST_SUBSETS)
def _subset(parent: Setup, members: tuple[int, ...]) -> Setup:
    if members == parent.members:
        return parent
    table = parent._table
    if table:
        ranks = {member: rank for rank, member in enumerate(parent.members)}
        table = table.subset([ranks[member] for member in members])
    inherited = parent._tuning, parent.serves_compiled_code
    return Setup(parent.fabric, members, parent.options, table, *inherited)


def _mpi_splits_user_ops(size: int) -> bool:
    """Whether MPI's Allreduce gives a user's op pieces of a long vector, as seen on 2 to 8 ranks.
    MPICH never does."""
    vendor, _ = MPI.get_vendor()
    return vendor == "Open MPI" or (vendor == "Intel MPI" and size.bit_count() == 1)


def _why_unshared(fabric: Fabric, actual: Topology, options: Options) -> str:
    if options.links == "p2p":
        return "links is p2p"
    return "no two ranks share a host" if actual.host_count == actual.size else fabric.why_unshared


def _local_ranks(actual: Topology, told: Topology, rank: int) -> list[int]:
    """A rank table can part the ranks of a host, but never join those of two."""
    host = told.host_of(rank)
    found = [other for other in actual.hosts[actual.host_of(rank)] if told.host_of(other) == host]
    return found if len(found) > 1 else []
