"""A set-up that has to wait for a call that may block."""

from collections import Counter

from mpi4py import MPI

from hccl_mpi.runtime.bootstrap import open_session
from hccl_mpi.runtime.session import Session


class PendingSession:
    """Of a communicator with no parent here. All its copies share one."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self.handed_to_mpi: Counter[str] = Counter()

    def open(self, comm: MPI.Intracomm) -> Session:
        """Collective the first time. The environment gives the options."""
        if self.session is None:
            self.session = open_session(Session, comm, {})
            self.session.counts.handed_to_mpi = self.handed_to_mpi
        return self.session
