"""What the watchdog keeps for each communicator."""

from collections.abc import Callable

from hccl_mpi.errors import HcclError
from hccl_mpi.native import lib
from hccl_mpi.observe.logs import logger
from hccl_mpi.runtime.faults.batch_stall_detector import BatchStallDetector
from hccl_mpi.runtime.faults.diagnosis import Diagnosis
from hccl_mpi.runtime.faults.monitored import Monitored
from hccl_mpi.runtime.faults.stall_detector import StallDetector


class FaultMonitor:
    """It does not refer to its session, which must end with its last user."""

    def __init__(self) -> None:
        self.abort_handlers: list[Callable[[HcclError], object]] = []
        self.reset()

    def reset(self) -> None:
        self.stall_detector, self.batch_stall_detector = StallDetector(), BatchStallDetector()
        self.diagnosis: Diagnosis | None = None
        self.pending_abort: Diagnosis | None = None  # From a thread that may not call MPI.
        self.error_was_raised = False

    def fail(self, session: Monitored, diagnosis: Diagnosis) -> None:
        """Ends the calls of the session and of its further queues. The first diagnosis stands."""
        if self.diagnosis:
            return
        self.diagnosis, session.suspended = diagnosis, True
        failed_sessions.update(queues := [session, *session.queues])
        if any(lib.hccl_comm_status(each.comm).has_nonblocking_call for each in queues):
            logger.error("rank %d: %s", session.rank, diagnosis.message)  # No one may wait for it.
        for each in queues:
            each.suspended = True
            lib.hccl_comm_fail(each.comm)
        for handler in list(self.abort_handlers):  # One may remove itself.
            try:
                handler(diagnosis.error())
            except Exception:
                logger.exception("an abort handler raised")


# MPI may still hold their transfers, so they outlive their communicators.
failed_sessions: set[Monitored] = set()
