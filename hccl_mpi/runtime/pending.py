"""A set-up that has to wait for a call that may block."""

from collections import Counter

from mpi4py import MPI

from hccl_mpi.runtime.opening import open_derived_session, open_session
from hccl_mpi.runtime.session import Session


class PendingSession:
    """All copies of a communicator share one. With no parent, the environment gives the options."""

    def __init__(self, parent: Session | None) -> None:
        self.parent = parent
        self.session: Session | None = None
        self.handed_to_mpi: Counter[str] = Counter()

    def open(self, comm: MPI.Intracomm) -> Session:
        """Collective the first time."""
        if self.session is None:
            parent = self.parent
            self.session = open_derived_session(comm, parent) if parent else open_session(comm, {})
            self.session.handed_to_mpi += self.handed_to_mpi
            self.parent = None
        return self.session
