"""Raises a communicator's error, and makes it usable again."""

import time
from array import array
from collections.abc import Callable
from typing import Any, NoReturn

from mpi4py import MPI

from hccl_mpi.errors import HcclError
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.fabric import traffic_tag
from hccl_mpi.runtime.faults import watchdog
from hccl_mpi.runtime.faults.batch_stall_detector import BatchStallDetector
from hccl_mpi.runtime.faults.diagnosis import Diagnosis, diagnose_fault
from hccl_mpi.runtime.faults.stall_detector import StallDetector
from hccl_mpi.runtime.faults.state import MonitoredSession, failed_sessions
from hccl_mpi.runtime.job import threads_may_call_mpi
from hccl_mpi.topology.exchange import allgather

_SUSPENDED = "the communicator is suspended until all its ranks call resume()"
_LINGERING = "MPI cannot cancel a receive that has begun: leave its buffer alone until resume()"


class RecoverableSession(MonitoredSession):
    """C calls `attend`, `interrupted` and the two methods that raise."""

    subsessions_made = 0  # Their keys follow from it.

    def check_ready(self) -> None:
        if self.suspended:
            self.raise_failure(None)

    def suspend(self) -> None:
        self.suspended = True
        lib.hccl_comm_suspend(self.comm)
        for each in list(self.subsessions):
            each.suspend()

    def abort(self, diagnosis: Diagnosis) -> None:
        if threads_may_call_mpi() or MPI.Is_thread_main():
            watchdog.report_failure(self, diagnosis)
        else:
            self.pending_abort = diagnosis
            self.suspend()

    def restart(self) -> None:
        """Once no rank is in a call, and no traffic is left."""
        with watchdog.lock:
            # Under a new key, notifications of the old error find no one.
            lib.hccl_comm_reset(self.comm, self.key + 1)
            self.suspended = self.error_was_raised = False
            self.diagnosis = self.pending_abort = None
            failed_sessions.discard(self)
            self.stall_detector, self.batch_stall_detector = StallDetector(), BatchStallDetector()
        self.kept.clear()  # Outside the lock, as it may run finalizers.
        entry.release_ended()

    def attend(self) -> None:
        if self.pending_abort:
            watchdog.report_failure(self, self.pending_abort)
        watchdog.attend()

    def interrupted(self, owners: Any) -> None:
        self.kept.append(owners)
        message = f"rank {self.rank} was interrupted by an exception while it waited in a call"
        watchdog.report_failure(self, Diagnosis("error", message, Result.REMOTE))

    def raise_failure(self, owners: Any) -> NoReturn:
        """`owners` is None for a call that was refused before it began."""
        if owners is not None:
            self.kept.append(owners)
        status = lib.hccl_comm_status(self.comm)
        if not self.diagnosis and status.fault:
            watchdog.report_failure(self, diagnose_fault(self.rank, status))
        if self.pending_abort:
            watchdog.report_failure(self, self.pending_abort)
        with watchdog.lock:  # Another thread may still be running the abort handlers.
            diagnosis = self.diagnosis
        if not diagnosis:
            raise HcclError(_SUSPENDED, Result.SUSPENDING)
        if status.receives_linger:
            diagnosis = diagnosis._replace(message=f"{diagnosis.message}\n{_LINGERING}")
        if self.error_was_raised and owners is None:
            message = f"{_SUSPENDED}. The cause: {diagnosis.message}"
            diagnosis = diagnosis._replace(message=message, code=Result.SUSPENDING)
        self.error_was_raised = (self.parent or self).error_was_raised = True
        raise diagnosis.error()

    def raise_earlier_failure(self) -> NoReturn:
        raise HcclError("the call was ended by an error before resume()", Result.SUSPENDING)


def resume(session: RecoverableSession, comm: MPI.Intracomm) -> None:
    """Collective. `comm` is the plain communicator: ours cannot be trusted yet."""
    session.suspend()
    family = {each.key: each for each in (session, *session.subsessions)}
    _until(session, lambda: not any(lib.hccl_comm_status(e.comm).busy for e in family.values()))
    _meet(session, comm)
    keys, counts = zip(*allgather(comm, (list(family), session.subsessions_made)), strict=True)
    session.subsessions_made = max(counts)
    # A request that some rank has freed, or never made, can never run again.
    shared = set(family).intersection(*keys)
    resumed = [family[key] for key in sorted(shared)]
    for each in resumed:
        _discard_stale_messages(each, each.exchange_contexts(comm))
    _until(session, lambda: all(lib.hccl_comm_drained(each.comm) for each in resumed))
    _until(session, comm.Ibarrier().Test)
    for each in resumed:
        each.restart()
    _until(session, comm.Ibarrier().Test)


def _until(session: RecoverableSession, condition: Callable[[], bool]) -> None:
    """Peers that are still in a call need this rank's answers to get out of it."""
    while not condition():
        lib.hccl_progress()
        session.attend()
        time.sleep(0.0005)


def _meet(session: RecoverableSession, comm: MPI.Intracomm) -> None:
    """Waits for all ranks, however late, unless one of them has ended."""

    def all_have_come() -> bool:
        if (leaver := watchdog.find_leaver(session)) is not None:
            message = f"cannot resume, because rank {leaver} has ended or freed the communicator"
            raise HcclError(message, Result.REMOTE)
        return barrier.Test()

    barrier = comm.Ibarrier()
    _until(session, all_have_come)


def _discard_stale_messages(session: RecoverableSession, contexts: list[int]) -> None:
    """Each rank lists the tags that it has used. The list arrives after the messages themselves."""
    members, data = session.setup.members, session.setup.fabric.data
    peers = [rank for rank in range(session.size) if rank != session.rank]
    sends = []
    for peer in peers:
        batches = lib.HCCL_BATCH_UPWARD, lib.HCCL_BATCH_DOWNWARD
        tags = {
            *_recent_tags(session, peer),
            *(traffic_tag(contexts[peer], each) for each in batches),
        }
        sends.append(data.Isend(array("i", tags), members[peer], traffic_tag(contexts[peer])))
    status = MPI.Status()
    for peer in peers:
        listing = data.Mprobe(members[peer], traffic_tag(contexts[session.rank]), status)
        listing.Recv(used := array("i", bytes(status.Get_count())))
        for tag in used:
            while message := data.Improbe(members[peer], tag, status):
                message.Recv(bytearray(status.Get_count()))
    MPI.Request.Waitall(sends)


def _recent_tags(session: RecoverableSession, peer: int) -> list[int]:
    tags = ffi.new("int[]", lib.hccl_comm_recent_tags(session.comm, peer, ffi.NULL, 0))
    lib.hccl_comm_recent_tags(session.comm, peer, tags, len(tags))
    return list(tags)
