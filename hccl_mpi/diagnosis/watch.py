"""Looks after all communicators of this process: reads their mail and runs their inquiries.

A thread that waits for long does this itself. So does the watch thread, which otherwise sleeps
in C and only answers questions, for ranks that are busy elsewhere.
"""

import json
import threading
import time
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mpi4py import MPI

from hccl_mpi._native import ffi, lib
from hccl_mpi.diagnosis.inquiry import Inquiry
from hccl_mpi.diagnosis.journals import Journal
from hccl_mpi.diagnosis.verdicts import Verdict
from hccl_mpi.logs import logger
from hccl_mpi.runtime.fabric import fabrics

if TYPE_CHECKING:
    from hccl_mpi.runtime.session import Session

TICK_SECONDS = 0.04

lock = threading.RLock()
_sessions: "weakref.WeakValueDictionary[int, Session]" = weakref.WeakValueDictionary()
_inquiries: "weakref.WeakKeyDictionary[Session, Inquiry]" = weakref.WeakKeyDictionary()
_stopping = threading.Event()
_thread: threading.Thread | None = None


def enrol(session: "Session") -> None:
    """Also after `resume`, which gives it the next key."""
    with lock:
        _sessions.pop(session.key - 1, None)
        _sessions[session.key] = session
        _inquiries[session] = Inquiry()


def sessions() -> list["Session"]:
    with lock:
        return list(_sessions.values())


def pronounce(session: "Session", verdict: Verdict) -> None:
    """Tells all ranks, this one last: its peers must not learn of the failure before its cause."""
    with lock:
        if session.verdict:
            return
        notice = json.dumps([session.key, *verdict]).encode()
        control = session.wiring.fabric.control.handle
        for rank, member in enumerate(session.wiring.members):
            if rank != session.rank:
                lib.hccl_send_control(control, member, lib.HCCL_NOTICE, notice, len(notice))
        _accept(session, verdict)


def attend() -> bool:
    """Returns whether any call is stalled."""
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
        return stalled
    finally:
        lock.release()


def _accept(session: "Session", verdict: Verdict) -> None:
    if verdict.kind != "report":
        session.fail(verdict)
    elif lib.hccl_comm_status(session.comm).busy:
        _inquiries[session].note_report(time.monotonic())
        logger.warning("rank %d keeps waiting: %s", session.rank, verdict.message)


def _mail(tag: int) -> Iterator[bytearray]:
    status = MPI.Status()
    for fabric in fabrics:
        while message := fabric.control.Improbe(MPI.ANY_SOURCE, tag, status):
            message.Recv(body := bytearray(status.Get_count()))
            yield body


def _read_mail() -> None:
    for body in _mail(lib.HCCL_ANSWER):
        journal = Journal.read(body)
        if session := _sessions.get(journal.key):
            _inquiries[session].receive(journal)
    for body in _mail(lib.HCCL_NOTICE):
        key, kind, message, code, missing = json.loads(body)
        if session := _sessions.get(key):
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
