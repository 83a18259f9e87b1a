"""What this package needs of a session, which lies above it."""

from typing import Any, Protocol

from hccl_mpi.runtime.config import Options
from hccl_mpi.runtime.family import Family
from hccl_mpi.runtime.planner import PlanContext


class Monitored(Protocol):
    rank: int
    size: int
    key: int
    family: Family
    suspended: bool
    queues_made: int
    parent: Any  # Of a further queue on the same communicator. They fail and resume together.
    queues: list[Any]

    @property
    def comm(self) -> Any: ...
    @property
    def options(self) -> Options: ...
    @property
    def context(self) -> PlanContext: ...
    @property
    def fabric_ranks(self) -> list[int]: ...
    @property
    def monitor(self) -> Any: ...
    def exchange_contexts(self, comm: Any) -> list[int]: ...
