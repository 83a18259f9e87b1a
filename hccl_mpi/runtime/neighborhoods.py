"""The plans of the neighbourhood collectives. They hold for every size."""

from functools import lru_cache, partial

from mpi4py import MPI

from hccl_mpi.native import ffi
from hccl_mpi.observe.plan_labels import label_of
from hccl_mpi.runtime.plans import PlanContext
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.schedule.neighbors import Neighbors
from hccl_mpi.schedule.plan import pack
from hccl_mpi.selection.rules import neighborhood_choice


def neighbors_in(comm: MPI.Topocomm) -> Neighbors:
    sources, destinations = (
        tuple(-1 if peer == MPI.PROC_NULL else peer for peer in peers) for peers in comm.inoutedges
    )
    return Neighbors(comm.Get_rank(), sources, destinations, comm.Get_topology() == MPI.CART)


class NeighborPlans:
    def __init__(self, context: PlanContext, neighbors: Neighbors) -> None:
        self.neighbors = neighbors
        executor, link, slice_bytes, lanes = neighborhood_choice(context.call(Collective.ALLTOALLV))
        label = label_of(executor, (executor,), link)
        packed = partial(pack, link=link, slice_bytes=slice_bytes, lanes=lanes, label=label)
        self.allgather = packed(neighbors.program(gathers=True))
        # A single copy makes a rank wait for its reader, which is safe if it waits for it anyway.
        races = context.single_copy and {*neighbors.destinations} - {-1} <= {*neighbors.sources}
        self.alltoall = packed(neighbors.program(gathers=False), races_links=races)
        self._fields = {
            "source_count": len(neighbors.sources),
            "destination_count": len(neighbors.destinations),
            "sources": ffi.new("int[]", neighbors.sources),
            "destinations": ffi.new("int[]", neighbors.destinations),
            "allgather": ffi.from_buffer("hccl_plan *", self.allgather),
            "alltoall": ffi.from_buffer("hccl_plan *", self.alltoall),
        }
        self._described = ffi.new("hccl_neighborhood *", self._fields)
        self.address = int(ffi.cast("uintptr_t", self._described))


# Programs make the same grid again and again.
shared_neighbor_plans = lru_cache(maxsize=16)(NeighborPlans)
