"""Raises a communicator's error, and makes it usable again."""

from collections.abc import Callable
from typing import NoReturn

from mpi4py import MPI

from hccl_mpi.errors import HcclError
from hccl_mpi.native import entry, lib
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import watchdog
from hccl_mpi.runtime.faults.diagnosis import Diagnosis, diagnose_fault
from hccl_mpi.runtime.faults.monitored import Monitored
from hccl_mpi.runtime.job import threads_may_call_mpi
from hccl_mpi.topology.object_allgather import allgather

_SUSPENDED = "the communicator is suspended until all its ranks call resume()"
_LINGERING = "MPI cannot cancel a receive that has begun: leave its buffer alone until resume()"


def check_ready(session: Monitored) -> None:
    if session.suspended:
        raise_failure(session)


def suspend(session: Monitored) -> None:
    for each in session, *session.queues:
        each.suspended = True
        lib.hccl_comm_suspend(each.comm)


def abort(session: Monitored, diagnosis: Diagnosis) -> None:
    if threads_may_call_mpi() or MPI.Is_thread_main():
        watchdog.report_failure(session, diagnosis)
    else:
        session.monitor.pending_abort = diagnosis
        suspend(session)


def report_pending_abort(session: Monitored) -> None:
    if diagnosis := (session := session.parent or session).monitor.pending_abort:
        watchdog.report_failure(session, diagnosis)


def raise_failure(session: Monitored, began: bool = False) -> NoReturn:
    """A call that has not `began` was refused."""
    monitor, status = (session.parent or session).monitor, lib.hccl_comm_status(session.comm)
    if not monitor.diagnosis and status.fault:
        watchdog.report_failure(session, diagnose_fault(session.rank, status))
    report_pending_abort(session)
    with watchdog.lock:  # Another thread may still be running the abort handlers.
        diagnosis = monitor.diagnosis
    if not diagnosis:
        raise HcclError(_SUSPENDED, Result.SUSPENDING)
    if status.receives_linger:
        diagnosis = diagnosis._replace(message=f"{diagnosis.message}\n{_LINGERING}")
    if monitor.error_was_raised and not began:
        message = f"{_SUSPENDED}. The cause: {diagnosis.message}"
        diagnosis = diagnosis._replace(message=message, code=Result.SUSPENDING)
    monitor.error_was_raised = True
    raise diagnosis.error()


def resume(session: Monitored, comm: MPI.Intracomm) -> None:
    """Collective. `comm` is the plain communicator: ours cannot be trusted yet."""
    suspend(session)
    queues = {each.key: each for each in (session, *session.queues)}
    _until(session, lambda: not any(lib.hccl_comm_status(e.comm).busy for e in queues.values()))
    _meet(session, comm)
    keys, counts = zip(*allgather(comm, (list(queues), session.queues_made)), strict=True)
    session.queues_made = max(counts)
    # A request that some rank has freed, or never made, can never run again.
    resumed = [queues[key] for key in sorted(set(queues).intersection(*keys))]
    for each in resumed:
        each.exchange_contexts(comm)
    _until(session, lambda: all(lib.hccl_comm_drained(each.comm) for each in resumed))
    _until(session, comm.Ibarrier().Test)
    with watchdog.lock:
        for each in resumed:
            # Under a new key, notifications of the old error find no one.
            lib.hccl_comm_reset(each.comm, each.key + 1)
            each.suspended = False
            each.monitor.reset()
            watchdog.failed_sessions.discard(each)
    entry.release_ended()  # Outside the lock, as it may run finalizers.
    _until(session, comm.Ibarrier().Test)


def _until(session: Monitored, condition: Callable[[], bool]) -> None:
    """Peers that are still in a call need this rank's answers to get out of it."""
    report_pending_abort(session)
    watchdog.attend()
    entry.wait_until(condition)


def _meet(session: Monitored, comm: MPI.Intracomm) -> None:
    """Waits for all ranks, however late, unless one of them has ended."""

    def all_have_come() -> bool:
        if (leaver := watchdog.find_leaver(session)) is not None:
            message = f"cannot resume, because rank {leaver} has ended or freed the communicator"
            raise HcclError(message, Result.REMOTE)
        return barrier.Test()

    barrier = comm.Ibarrier()
    _until(session, all_have_come)
