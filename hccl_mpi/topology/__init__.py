"""Where the ranks of a communicator are. Only `discovery` needs MPI."""

from hccl_mpi.topology.layout import Topology
from hccl_mpi.topology.rank_graph import RankGraph

__all__ = ["RankGraph", "Topology"]
