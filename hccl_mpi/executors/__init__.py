"""The registry of executors, each of which writes a rank's schedule from algorithms."""

from hccl_mpi.executors import across_hosts, flat
from hccl_mpi.executors.call import Call
from hccl_mpi.executors.registry import names

flat.register_all()
across_hosts.register_all()

__all__ = ["Call", "names"]
