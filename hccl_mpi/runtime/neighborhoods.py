"""The plans of the neighbourhood collectives. They hold for every size."""

from functools import lru_cache

from mpi4py import MPI

from hccl_mpi._native import ffi
from hccl_mpi.executors import Link
from hccl_mpi.executors.call import KIB, MIB
from hccl_mpi.executors.decision import ALIGNMENT, PACKING_ROOMS
from hccl_mpi.runtime.lowering import pack
from hccl_mpi.runtime.plans import Circumstances, label_of
from hccl_mpi.schedule.neighbors import Neighbors


def neighbors_in(comm: MPI.Topocomm) -> Neighbors:
    sources, destinations = (
        tuple(-1 if peer == MPI.PROC_NULL else peer for peer in peers) for peers in comm.inoutedges
    )
    return Neighbors(comm.Get_rank(), sources, destinations, comm.Get_topology() == MPI.CART)


class NeighborPlans:
    def __init__(self, circumstances: Circumstances, neighbors: Neighbors) -> None:
        self.neighbors = neighbors
        link, slice_bytes, lanes = _slicing(circumstances)
        label = label_of("mesh", ("mesh",), link)
        self.allgather, self.alltoall = (
            pack(neighbors.program(gathers), link, slice_bytes, lanes, label)
            for gathers in (True, False)
        )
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


def _slicing(circumstances: Circumstances) -> tuple[Link, int, int]:
    """(link, slice, lanes). Neighbours must agree on them, so no rank's degree has a say."""
    if not circumstances.shared_memory:
        link, wanted, lanes = Link.p2p, 2 * MIB, 2
    elif circumstances.topology.host_count > 1:
        link, wanted, lanes = Link.shared_memory, 128 * KIB, 4
    else:
        link, wanted, lanes = Link.shared_memory, 128 * KIB, 1
    fitting = circumstances.options.buffer_size // (PACKING_ROOMS * lanes)
    return link, max(1, min(wanted, fitting) // ALIGNMENT) * ALIGNMENT, lanes
