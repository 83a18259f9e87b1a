"""Looks after all communicators of this process: reads their mail and runs their inquiries.

A thread that waits for long does this itself. So does the watch thread, which otherwise sleeps
in C and only answers questions, for ranks that are busy elsewhere.
"""

import marshal
import threading
import time
from collections import deque
from typing import TYPE_CHECKING, Any

from hccl_mpi._native import ffi, lib
from hccl_mpi.diagnosis import mail
from hccl_mpi.diagnosis.journals import Journal
from hccl_mpi.diagnosis.verdicts import Verdict
from hccl_mpi.extension import native
from hccl_mpi.logs import logger

if TYPE_CHECKING:
    from hccl_mpi.runtime.session import Session

TICK_SECONDS = 0.04

lock = threading.RLock()
# A notice can overtake the set-up of its communicator.
_unclaimed: deque[tuple[int, list[Any]]] = deque(maxlen=64)
_stopping = threading.Event()
_thread: threading.Thread | None = None


def sessions() -> list["Session"]:
    """The oldest first."""
    return list(reversed(native.sessions()))


def pronounce(session: "Session", verdict: Verdict) -> None:
    """Tells all ranks, this one last: its peers must not learn of the failure before its cause."""
    with lock:
        if session.verdict:
            return
        mail.tell_others(session, *verdict._replace(code=int(verdict.code)))
        _accept(session, verdict)


def find_leaver(session: "Session") -> int | None:
    """A rank that is known to have ended. Each call looks a little further."""
    with lock:
        session.inquiry.look_for_leaver(session, time.monotonic())
        return session.inquiry.leaver


def attend() -> bool:
    """Returns whether there is reason to come back soon."""
    if not lock.acquire(blocking=False):
        return True
    try:
        lib.hccl_answer_queries()
        _read_mail()
        room = ffi.new("hccl_activity[]", lib.hccl_list_activity(ffi.NULL, 0))
        count = min(len(room), lib.hccl_list_activity(room, len(room)))
        stalled = False
        for activity in room[0:count]:
            if session := native.session_with_key(activity.key):
                stalled |= _inquire(session, activity)
        return stalled or bool(mail.arriving)
    finally:
        lock.release()


def _inquire(session: "Session", activity: Any) -> bool:
    """Returns whether it has stalled."""
    stalled = False
    if activity.in_collective:
        stalled = session.inquiry.mark == (activity.call, activity.progress)
        if verdict := session.inquiry.step(session, activity, time.monotonic()):
            pronounce(session, verdict)
    if activity.in_batch:
        stalled |= session.batch_inquiry.progress == activity.batch_progress
        if verdict := session.batch_inquiry.step(session, activity, time.monotonic()):
            pronounce(session, verdict)
    return stalled


def _accept(session: "Session", verdict: Verdict) -> None:
    if verdict.kind != "report":
        session.fail(verdict)
    elif lib.hccl_comm_status(session.comm).busy:
        session.inquiry.note_report(time.monotonic())
        logger.warning("rank %d keeps waiting: %s", session.rank, verdict.message)


def _read_mail() -> None:
    for _ in range(len(_unclaimed)):
        _deliver(*_unclaimed.popleft())
    for tag, body in mail.collect():
        if tag == lib.HCCL_NOTIFICATION:
            key, *notice = marshal.loads(body)
            if not _deliver(key, notice) and notice[0] == "mismatch":
                # The peers failed in a call that this rank had left, so their messages remain.
                lib.hccl_retire_context(key)
        elif session := native.session_with_key((journal := Journal(body)).key):
            session.inquiry.receive(journal, time.monotonic())
            session.batch_inquiry.receive(journal)


def _deliver(key: int, notice: list[Any]) -> bool:
    if session := native.session_with_key(key):
        _heed(session, notice)
    else:
        _unclaimed.append((key, notice))
    return session is not None


def _heed(session: "Session", notice: list[Any]) -> None:
    match notice:
        case ["left", rank]:
            session.inquiry.leaver = rank
        case [kind, message, code, missing]:
            _accept(session, Verdict(kind, message, code, tuple(missing)))


def start_thread() -> None:
    global _thread
    _thread = threading.Thread(target=_keep_watch, name="hccl-watch", daemon=True)
    _thread.start()


def stop_thread() -> None:
    _stopping.set()
    lib.hccl_stop_watchdog()
    if _thread:
        _thread.join()


def _keep_watch() -> None:
    while lib.hccl_watchdog_sleep():
        while attend() and not _stopping.wait(TICK_SECONDS):
            pass
