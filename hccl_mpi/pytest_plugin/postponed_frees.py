"""Keeps the communicators that a failing test frees, until their messages have been received.

Open MPI would give such a message to the next communicator that it makes.
"""

import sys
from functools import wraps

from mpi4py import MPI

from hccl_mpi.native import entry

MOST_POSTPONED = 64  # MPI has only so many communicators.


class PostponedFrees:
    def __init__(self) -> None:
        self.is_postponing = False
        self._comms: list[MPI.Comm] = []
        self._free = free = MPI.Comm.Free

        @wraps(free)
        def free_or_postpone(comm: MPI.Comm, /) -> None:
            __tracebackhide__ = True
            if self._should_postpone(comm):
                self._comms.append(MPI.Comm.fromhandle(comm.handle))
                entry.copy_handle(MPI.COMM_NULL, comm)
            else:
                free(comm)

        entry.set_class_attribute(MPI.Comm, "Free", free_or_postpone)

    def free_all(self) -> None:
        while self._comms:
            self._free(self._comms.pop(0))

    def _should_postpone(self, comm: MPI.Comm) -> bool:
        is_unwinding = sys.exception() is not None
        has_room = len(self._comms) < MOST_POSTPONED
        may_be_freed = comm not in (MPI.COMM_NULL, MPI.COMM_SELF, MPI.COMM_WORLD)
        return self.is_postponing and is_unwinding and has_room and may_be_freed
