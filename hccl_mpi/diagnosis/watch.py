"""Looks after all communicators of this process: reads their mail and runs their inquiries.

A thread that waits for long does this itself. So does the watch thread, which otherwise sleeps
in C and only answers questions, for ranks that are busy elsewhere.
"""

import json
import threading
import time
import weakref
from collections import deque
from typing import TYPE_CHECKING, Any

from hccl_mpi._native import ffi, lib
from hccl_mpi.diagnosis import mail
from hccl_mpi.diagnosis.inquiry import Inquiry
from hccl_mpi.diagnosis.journals import Journal
from hccl_mpi.diagnosis.verdicts import Verdict
from hccl_mpi.logs import logger
from hccl_mpi.runtime.fabric import Fabric

if TYPE_CHECKING:
    from hccl_mpi.runtime.session import Session

TICK_SECONDS = 0.04

lock = threading.RLock()
_sessions: "weakref.WeakValueDictionary[int, Session]" = weakref.WeakValueDictionary()
_inquiries: "weakref.WeakKeyDictionary[Session, Inquiry]" = weakref.WeakKeyDictionary()
# A notice can overtake the set-up of its communicator.
_unclaimed: deque[tuple[int, list[Any]]] = deque(maxlen=64)
# (key, fabric, context) of the latest communicators, which may have been freed since.
_recent: deque[tuple[int, Fabric, int]] = deque(maxlen=256)
_stopping = threading.Event()
_thread: threading.Thread | None = None


def enrol(session: "Session") -> None:
    """Also after `resume`, which gives it the next key."""
    with lock:
        _sessions.pop(session.key - 1, None)
        _sessions[session.key] = session
        _inquiries[session] = Inquiry()
        _recent.append((session.key, session.wiring.fabric, session.wiring.contexts[session.rank]))
        for key, notice in _unclaimed.copy():
            if key == session.key:
                _heed(session, notice)


def sessions() -> list["Session"]:
    with lock:
        return list(_sessions.values())


def pronounce(session: "Session", verdict: Verdict) -> None:
    """Tells all ranks, this one last: its peers must not learn of the failure before its cause."""
    with lock:
        if session.verdict:
            return
        mail.tell_others(session, *verdict)
        _accept(session, verdict)


def find_leaver(session: "Session") -> int | None:
    """A rank that is known to have ended. Each call looks a little further."""
    with lock:
        _inquiries[session].look_for_leaver(session, time.monotonic())
        return _inquiries[session].leaver


def leavers_among(session: "Session", ranks: set[int]) -> set[int]:
    """Those that answered an earlier call by saying that they have left. Asks them again."""
    with lock:
        _inquiries[session].ask_who_left(session, ranks)
        return ranks & _inquiries[session].left


def attend() -> bool:
    """Returns whether there is reason to come back soon."""
    if not lock.acquire(blocking=False):
        return True
    try:
        lib.hccl_answer_questions()
        _read_mail()
        room = ffi.new("hccl_activity[]", len(_sessions) + 1)
        count = min(len(room), lib.hccl_list_activity(room, len(room)))
        stalled = False
        for activity in room[0:count]:
            if session := _sessions.get(activity.key):
                inquiry = _inquiries[session]
                stalled |= inquiry.mark == (activity.call, activity.progress)
                if verdict := inquiry.step(session, activity, time.monotonic()):
                    pronounce(session, verdict)
        return stalled or bool(mail.arriving)
    finally:
        lock.release()


def _accept(session: "Session", verdict: Verdict) -> None:
    if verdict.kind != "report":
        session.fail(verdict)
    elif lib.hccl_comm_status(session.comm).busy:
        _inquiries[session].note_report(time.monotonic())
        logger.warning("rank %d keeps waiting: %s", session.rank, verdict.message)


def _read_mail() -> None:
    for tag, body in mail.collect():
        if tag == lib.HCCL_NOTICE:
            key, *notice = json.loads(body)
            if session := _sessions.get(key):
                _heed(session, notice)
            else:
                _keep_unclaimed(key, notice)
        elif session := _sessions.get((journal := Journal(body)).key):
            _inquiries[session].receive(journal, time.monotonic())


def _keep_unclaimed(key: int, notice: list[Any]) -> None:
    _unclaimed.append((key, notice))
    for old_key, fabric, context in _recent.copy():
        # The peers failed in a call that this rank had left, so their messages remain.
        if old_key == key and notice[0] == "mismatch" and key + 1 not in _sessions:
            fabric.spoil_context(context)


def _heed(session: "Session", notice: list[Any]) -> None:
    match notice:
        case ["left", rank]:
            _inquiries[session].leaver = rank
        case [kind, message, code, missing]:
            _accept(session, Verdict(kind, message, code, tuple(missing)))


def start_thread() -> None:
    global _thread
    _thread = threading.Thread(target=_keep_watch, name="hccl-watch", daemon=True)
    _thread.start()


def stop_thread() -> None:
    _stopping.set()
    lib.hccl_stop_watch()
    if _thread:
        _thread.join()


def _keep_watch() -> None:
    while lib.hccl_keep_watch():
        while attend() and not _stopping.wait(TICK_SECONDS):
            pass
