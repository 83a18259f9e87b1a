"""Looks after all communicators of this process: reads their control messages and checks stalls.

A thread that waits for long does this itself. So does the watchdog thread, which otherwise sleeps
in C and only answers queries, for ranks that are busy elsewhere.
"""

import itertools
import marshal
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from hccl_mpi.errors import HcclError
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.observe.logs import logger
from hccl_mpi.runtime.faults import control, lost_ranks
from hccl_mpi.runtime.faults.diagnosis import Diagnosis
from hccl_mpi.runtime.faults.job_watch import JobWatch
from hccl_mpi.runtime.faults.journals import Journal
from hccl_mpi.runtime.faults.monitored import Monitored
from hccl_mpi.runtime.faults.stall_detector import StallDetector
from hccl_mpi.runtime.faults.transfer_stalls import BatchStallDetector, EndedPeerWatch

TICK_SECONDS = 0.04
# Each persistent call has a queue, and thousands may wait for one late rank. They take turns.
MOST_QUEUES_IN_A_TICK = 512

lock = threading.RLock()
# MPI may still hold their transfers, so they outlive their communicators.
failed_sessions: set[Monitored] = set()
# A notification can overtake the set-up of its communicator.
_unclaimed: deque[tuple[int, list[Any]]] = deque(maxlen=64)
job_watch: JobWatch | None = None  # Once the monitor runs.
_turns = itertools.count()
_stopping = threading.Event()
_thread: threading.Thread | None = None


class FaultMonitor:
    """One for each session. It does not refer to that, which must end with its last user."""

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


def report_failure(session: Monitored, diagnosis: Diagnosis) -> None:
    """Tells all ranks, this one last: its peers must not learn of the failure before its cause."""
    if session.parent and diagnosis.kind != "report":
        note = "(counting the calls of one persistent request or independent stream)"
        session, diagnosis = (
            session.parent,
            diagnosis._replace(message=f"{diagnosis.message}\n{note}"),
        )
    # The lock's holder may be waiting for the op that has called this.
    if session.monitor.diagnosis:
        return
    with lock:
        if session.monitor.diagnosis:
            return
        control.notify_others(session, *diagnosis._replace(code=int(diagnosis.code)))
        _accept(session, diagnosis)


def find_leaver(session: Monitored) -> int | None:
    """A rank that is known to have ended. Each call looks a little further."""
    with lock:
        session.monitor.stall_detector.look_for_leaver(session, time.monotonic())
        leaver: int | None = session.monitor.stall_detector.leaver
        return leaver


def find_ended(session: Monitored, watch: EndedPeerWatch, ranks: set[int]) -> set[int]:
    """For a wait for MPI's own messages from those ranks."""
    with lock:
        return watch.find(
            session, session.monitor.batch_stall_detector.ended_peers, ranks, time.monotonic()
        )


def attend() -> bool:
    """Returns whether there is reason to come back soon."""
    if not lock.acquire(blocking=False):
        return True
    try:
        lib.hccl_answer_queries()
        _read_messages()
        room = ffi.new("hccl_activity[]", lib.hccl_list_activity(ffi.NULL, 0))
        count = min(len(room), lib.hccl_list_activity(room, len(room)))
        starts = range(0, count or 1, MOST_QUEUES_IN_A_TICK)
        start = starts[next(_turns) % len(starts)]
        stalled = len(starts) > 1  # Then others are waiting for their turn.
        for activity in room[start : min(start + MOST_QUEUES_IN_A_TICK, count)]:
            if session := entry.session_with_key(activity.key):
                stalled |= _check_stalls(session, activity)
        if job_watch:
            job_watch.step(may_call_mpi=True)
        return stalled or bool(control.arriving)
    finally:
        lock.release()


def attend_without_mpi() -> None:
    """For a rank that is blocked inside MPI, and may not call it from another thread."""
    if job_watch and lock.acquire(blocking=False):
        try:
            job_watch.step(may_call_mpi=False)
        finally:
            lock.release()


def with_whereabouts(diagnosis: Diagnosis) -> Diagnosis:
    """For a wait that has lasted too long."""
    with lock:
        is_overdue = diagnosis.kind in ("timeout", "report")
        return job_watch.explain(diagnosis) if job_watch and is_overdue else diagnosis


def _check_stalls(session: Monitored, activity: Any) -> bool:
    """Returns whether it has stalled."""
    calls, batches = session.monitor.stall_detector, session.monitor.batch_stall_detector
    stalled = False
    if activity.in_collective:
        stalled = calls.mark == (activity.call, activity.progress)
        if diagnosis := calls.step(session, activity, time.monotonic()):
            report_failure(session, with_whereabouts(diagnosis))
    if activity.in_batch:
        stalled |= batches.progress == activity.batch_progress
        if diagnosis := batches.step(session, activity, time.monotonic()):
            report_failure(session, with_whereabouts(diagnosis))
    return stalled


def _accept(session: Monitored, diagnosis: Diagnosis) -> None:
    if diagnosis.kind != "report":
        session.monitor.fail(session, diagnosis)
    elif lib.hccl_comm_status(session.comm).busy:
        session.monitor.stall_detector.note_report(time.monotonic())
        logger.warning("rank %d keeps waiting: %s", session.rank, diagnosis.message)


def _read_messages() -> None:
    for _ in range(len(_unclaimed)):
        _deliver(*_unclaimed.popleft())
    for tag, body in control.collect():
        if tag == lib.HCCL_NOTIFICATION:
            key, *notification = marshal.loads(body)
            if key is None:
                if job_watch:
                    job_watch.receive(notification)
            elif not _deliver(key, notification) and notification[0] == "mismatch":
                # The peers failed in a call that this rank had left, so their messages remain.
                lib.hccl_retire_context(key)
            continue
        lost_ranks.note_answer((journal := Journal(body)).serial)
        if session := entry.session_with_key(journal.key):
            session.monitor.stall_detector.receive(journal, time.monotonic())
            session.monitor.batch_stall_detector.ended_peers.receive(journal)


def _deliver(key: int, notification: list[Any]) -> bool:
    if session := entry.session_with_key(key):
        _apply(session, notification)
    else:
        _unclaimed.append((key, notification))
    return session is not None


def _apply(session: Monitored, notification: list[Any]) -> None:
    match notification:
        case ["left", rank]:
            session.monitor.stall_detector.leaver = rank
        case ["retry", call, count, cause]:
            if session.monitor.stall_detector.subject == call:
                session.monitor.stall_detector.retries.note(session, count, cause)
        case [kind, message, code, missing]:
            _accept(session, Diagnosis(kind, message, code, tuple(missing)))


def start_thread() -> None:
    global _thread
    thread = threading.Thread(target=_run, name="hccl-watchdog", daemon=True)
    thread.start()
    _thread = thread


def stop_thread() -> None:
    _stopping.set()
    lib.hccl_stop_watchdog()
    if _thread:
        _thread.join()


def _run() -> None:
    lib.hccl_name_own_thread(b"watchdog")
    entry.disregard_this_thread()
    while lib.hccl_watchdog_sleep():
        while attend() and not _stopping.wait(TICK_SECONDS):
            pass
