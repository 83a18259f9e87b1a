"""The state behind one communicator: its plans, its counts and its children.

Compiled programs need no more. So that they start soon, nothing here may import NumPy.
"""

import weakref
import zlib
from collections import Counter
from functools import cached_property
from typing import Self

from mpi4py import MPI

from hccl_mpi.errors import BadValue
from hccl_mpi.native import entry, lib
from hccl_mpi.observe.stats import Counts, Stats, retire, stats_of
from hccl_mpi.runtime.faults.recovery import RecoverableSession
from hccl_mpi.runtime.mpi_loader import load_mpi
from hccl_mpi.runtime.neighborhoods import NeighborPlans, neighbors_in, shared_neighbor_plans
from hccl_mpi.runtime.plans import Plans


class PlanningSession(RecoverableSession):
    _neighbor_plans: NeighborPlans | None = None

    @classmethod
    def prepare_process(cls) -> None:
        load_mpi()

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

    # ---- Neighbourhoods ----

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
