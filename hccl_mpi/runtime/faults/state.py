"""What the watchdog keeps for each communicator."""

from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakSet

from hccl_mpi.errors import HcclError
from hccl_mpi.native import lib
from hccl_mpi.observe.logs import logger
from hccl_mpi.runtime.faults.batch_stall_detector import BatchStallDetector
from hccl_mpi.runtime.faults.diagnosis import Diagnosis
from hccl_mpi.runtime.faults.stall_detector import StallDetector
from hccl_mpi.runtime.session_base import SessionBase


class MonitoredSession(SessionBase):
    diagnosis: Diagnosis | None = None
    pending_abort: Diagnosis | None = None  # From a thread that may not call MPI.
    error_was_raised = False
    parent: "MonitoredSession | None" = None  # Of a subsession. They fail and resume together.

    @cached_property
    def subsessions(self) -> WeakSet[Any]:
        return WeakSet()

    @cached_property
    def stall_detector(self) -> StallDetector:
        return StallDetector()

    @cached_property
    def batch_stall_detector(self) -> BatchStallDetector:
        return BatchStallDetector()

    @cached_property
    def abort_handlers(self) -> list[Callable[[HcclError], object]]:
        return []

    @cached_property
    def kept(self) -> list[Any]:
        """Buffers of failed calls, which MPI may still be reading."""
        return []

    def fail(self, diagnosis: Diagnosis) -> None:
        """The first diagnosis stands."""
        if self.diagnosis:
            return
        self.diagnosis, self.suspended = diagnosis, True
        failed_sessions.add(self)
        if lib.hccl_comm_status(self.comm).has_nonblocking_call:
            # MPI's own Waitall can only report an error code.
            logger.error("rank %d: %s", self.rank, diagnosis.message)
        lib.hccl_comm_fail(self.comm)
        for each in list(self.subsessions):
            each.fail(diagnosis)
        for handler in list(self.abort_handlers):  # One may remove itself.
            try:
                handler(diagnosis.error())
            except Exception:
                logger.exception("an abort handler raised")


# MPI may still hold their transfers, so they outlive their communicators.
failed_sessions: set[MonitoredSession] = set()
