"""Where the ranks of a communicator are. Only `discovery` needs MPI."""

from hccl_mpi.topology.topology import Topology

__all__ = ["Topology"]
