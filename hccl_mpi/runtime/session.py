"""A communicator that takes calls from Python: it checks their arguments and binds them."""

from hccl_mpi.arguments.binding import Binding, bind, signature_only
from hccl_mpi.arguments.buffer_spec import BufferSpec
from hccl_mpi.arguments.calls import Invocation, check_call, check_root, read_buffers
from hccl_mpi.arguments.known_objects import register_objects
from hccl_mpi.arguments.neighbors import check_neighbor_call
from hccl_mpi.arguments.predefined import mpi_locks_in_ops
from hccl_mpi.executors.registry import Executor
from hccl_mpi.native import BoundCall, entry, ffi, lib
from hccl_mpi.native.elements import ON_DEVICE, ORDERED_USER_OP, USER_OP
from hccl_mpi.observe.logs import log_entry
from hccl_mpi.result_codes import Fallback
from hccl_mpi.runtime.device_vote import all_are_on_devices
from hccl_mpi.runtime.planning_session import PlanningSession
from hccl_mpi.schedule.collectives import Collective, Neighborhood, UserDefined


class Session(PlanningSession):
    stages_device_memory = False

    @classmethod
    def prepare_process(cls) -> None:
        super().prepare_process()
        register_objects()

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
