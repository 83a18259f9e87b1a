"""The registry of executors, each of which writes a rank's schedule from algorithms."""

from hccl_mpi.executors import flat, multi_level, registry
from hccl_mpi.executors.registry import names
from hccl_mpi.schedule.call import Call

registry.clear()  # An interrupt may have ended an earlier import half way.
flat.register_all()
multi_level.register_all()

__all__ = ["Call", "names"]
