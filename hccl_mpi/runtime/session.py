"""The state behind one communicator: its plans, its counts and its children."""

import weakref
import zlib
from collections import Counter
from functools import cached_property
from typing import Self

from mpi4py import MPI

from hccl_mpi.arguments.binding import Binding, bind, signature_only
from hccl_mpi.arguments.buffer_spec import BufferSpec
from hccl_mpi.arguments.calls import Invocation, check_call, check_root, read_buffers
from hccl_mpi.arguments.known_objects import mpi_locks_in_ops
from hccl_mpi.arguments.neighbors import check_neighbor_call
from hccl_mpi.errors import BadValue
from hccl_mpi.executors.registry import Executor
from hccl_mpi.native import BoundCall, entry, ffi, lib
from hccl_mpi.native.elements import ON_DEVICE, ORDERED_USER_OP, USER_OP
from hccl_mpi.observe.logs import log_entry
from hccl_mpi.observe.stats import Counts, Stats, retire, stats_of
from hccl_mpi.result_codes import Fallback
from hccl_mpi.runtime.device_vote import all_are_on_devices
from hccl_mpi.runtime.faults.recovery import RecoverableSession
from hccl_mpi.runtime.neighborhoods import NeighborPlans, neighbors_in, shared_neighbor_plans
from hccl_mpi.runtime.plans import Plans
from hccl_mpi.schedule.collectives import Collective, Neighborhood, UserDefined


class Session(RecoverableSession):
    _neighbor_plans: NeighborPlans | None = None
    stages_device_memory = False

    @cached_property
    def plans(self) -> Plans:
        return self.setup.plans

    @cached_property
    def counts(self) -> Counts:
        weakref.finalize(self, retire, counts := Counts()).atexit = False
        return counts

    @cached_property
    def _groups_made(self) -> Counter[tuple[tuple[int, ...], int]]:
        return Counter()

    def stats(self) -> Stats:
        return stats_of(lib.hccl_comm_status(self.comm)) + self.counts.stats()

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

    def subsession(self, serial: int | None = None) -> Self:
        """A queue of its own on this communicator, whose calls may overtake all others. Ranks must
        give it the same serial, or else make them in the same order."""
        self.subsessions_made += serial is None
        made = self._child(self.derive(self.setup, serial or -self.subsessions_made), None)
        lib.hccl_comm_set_owner(made.comm, self.comm)
        made.parent, made.plans, made.fast_plans = self, self.plans, self.fast_plans
        self.subsessions.add(made)
        if self.suspended:
            made.suspend()
        return made

    def _child(self, child: Self, comm: MPI.Intracomm | None) -> Self:
        if self.setup.options.trace:
            from hccl_mpi.observe import tracing

            tracing.name_tracks(child.key, child.rank, child.size, comm.Get_name() if comm else "")
        if self.setup.serves_compiled_code and comm:
            child.serve(comm.handle)
        return child

    def serve(self, handle: int) -> None:
        """Compiled code's calls on that handle run in this session from now on, if any run here."""
        if self.setup.serves_compiled_code:
            entry.serve(self, handle, self.fast_plans is self.setup.plans.by_key)

    # ---- Calls ----

    def find_neighbors(self, comm: MPI.Intracomm) -> NeighborPlans:
        if self._neighbor_plans is None:
            if not isinstance(comm, MPI.Topocomm) or comm.Get_topology() == MPI.UNDEFINED:
                message = "the communicator has no topology, expected one from Create_cart or kin"
                raise BadValue(message, error_class=MPI.ERR_TOPOLOGY)
            context = self.plans.context
            self._neighbor_plans = shared_neighbor_plans(context, neighbors_in(comm))
            if self.fast_plans is self.plans.by_key:
                self.set_neighborhood(self._neighbor_plans.address)
        return self._neighbor_plans

    def bind(
        self, call: Invocation, operator: Executor | None = None, number: int = 0
    ) -> BoundCall:
        """Checks the call in full. Raises Fallback if only MPI can run it.

        A user's operator brings its own executor and its number.
        """
        if isinstance(call.collective, Neighborhood):
            plans = self._neighbor_plans
            assert plans is not None
            binding = self._logged(bind(check_neighbor_call(call, plans.neighbors)))
            plan = plans.allgather if call.collective.gathers else plans.alltoall
            return self._bound(plan, binding)
        checked = check_call(call, self.rank, self.size)
        binding = bind(checked)
        if operator:
            signature = binding.arguments.signature
            signature.collective, signature.root = UserDefined.OPERATOR, number
            checked.root = number
        self._logged(binding)
        if not self.options.engine.replays:
            self.plans.clear()
        kind = call.collective, binding.arguments.longest_block, checked.root, checked.in_place
        plan = self.plans.find(*kind, operator, lib.hccl_kind_of_op(binding.arguments))
        return self._bound(plan, binding)

    def output_of(self, call: Invocation) -> BufferSpec | None:
        if isinstance(call.collective, Neighborhood):
            assert self._neighbor_plans is not None
            return check_neighbor_call(call, self._neighbor_plans.neighbors).output
        return read_buffers(call, self.rank == call.root, self.size)[1]

    def _logged(self, binding: Binding) -> Binding:
        if self.options.logs_entries:
            log_entry(self.rank, binding.arguments)
        return binding

    def all_are_on_devices(self) -> bool:
        """csrc/python/entry.c calls it too."""
        return all_are_on_devices(self)

    def compare_signatures(
        self, call: Invocation, fallback: Fallback, blocking: bool = True
    ) -> None:
        """Before a call goes to MPI, where a disagreement would hang or corrupt."""
        self.check_ready()
        if not blocking and fallback.op in (USER_OP, ORDERED_USER_OP) and mpi_locks_in_ops():
            return  # As in csrc/python/entry.c.
        if self.options.checks_signatures or self.options.timeout or fallback.op == ON_DEVICE:
            root = check_root(call.root, self.size)
            barrier = self.signature_barrier(call.collective, root, fallback.op)
            barrier.run() if blocking else self.launch((barrier,))

    def signature_barrier(self, collective: int, root: int, op: int) -> BoundCall:
        """It counts as no call."""
        plan = self.plans.find(Collective.BARRIER, 0, 0, False)
        return self._bound(plan, signature_only(collective, root, op))

    def _bound(self, plan: bytes, binding: Binding) -> BoundCall:
        arguments = ffi.buffer(binding.arguments)
        bound: BoundCall = entry.bind_checked(self, plan, arguments, binding, binding.user_op)
        return bound

    def launch(self, calls: tuple[BoundCall, ...], with_request: bool = False) -> int:
        self.check_ready()
        handle: int = entry.launch(calls, with_request)
        return handle
