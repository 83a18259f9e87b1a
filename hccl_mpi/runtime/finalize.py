"""Starts the watchdog with the first communicator, and stops both threads before MPI ends."""

import atexit
import os
import sys
from contextlib import suppress
from functools import cache

from mpi4py import MPI

from hccl_mpi.errors import HcclError
from hccl_mpi.native import entry, lib
from hccl_mpi.observe.logs import logger
from hccl_mpi.observe.signatures import Signature
from hccl_mpi.runtime import job
from hccl_mpi.runtime.faults import control, watchdog
from hccl_mpi.runtime.faults.watchdog import failed_sessions
from hccl_mpi.runtime.notes import take_notes

# How long MPI_Finalize waits for the other ranks after an error, before it aborts the job.
SECONDS_AFTER_UNCAUGHT_ERROR = 3
SECONDS_AFTER_TIMEOUT = 10
MOST_LAST_CALLS = 3


@cache
def begin() -> None:
    if job.threads_may_call_mpi():
        with suppress(RuntimeError):  # Without the thread, waiting calls answer the peers.
            watchdog.start_thread()
    pid = os.getpid()

    def end_unless_forked(*_: object) -> None:
        if os.getpid() == pid:
            end()

    atexit.register(end_unless_forked)
    keyval = MPI.Comm.Create_keyval(delete_fn=end_unless_forked)  # For an explicit MPI.Finalize().
    job.own_process().Set_attr(keyval, True)


@cache
def end() -> None:
    _leave_last_notes()
    watchdog.stop_thread()
    lib.hccl_stop_aicpu()
    if tracing := sys.modules.get("hccl_mpi.observe.tracing"):
        tracing.finish()
    # C goes on after Python has ended: see csrc/engine/finalize.c.
    entry.keep_forever([failed_sessions, control.arriving, entry.sessions()])
    lib.hccl_set_mismatch_note(_last_calls().encode())
    for session in failed_sessions:
        diagnosis = session.monitor.diagnosis
        if diagnosis and diagnosis.kind == "mismatch" and not session.monitor.error_was_raised:
            logger.error("rank %d: %s", session.rank, diagnosis.message)
    _limit_finalize()


def _leave_last_notes() -> None:
    notes = "null"
    if lib.hccl_is_profiling():
        import json

        notes = json.dumps(take_notes(with_stats=True, with_own_thread=True))
    lib.hccl_leave_last_notes(notes.encode())


def _last_calls() -> str:
    calls = []
    for session in entry.sessions()[-MOST_LAST_CALLS:]:
        journal = lib.hccl_comm_journal(session.comm)
        if journal.started:
            record = journal.records[journal.started % lib.HCCL_JOURNAL_LENGTH]
            signature = Signature.of(record.signature)
            calls.append(f"; rank {session.rank} ended with call {journal.started}, {signature}")
    return "".join(calls)


def uncaught_exception() -> BaseException | None:
    """pytest and debuggers set `sys.last_value` too, but from deeper in the stack."""
    traceback = getattr(sys, "last_traceback", None)
    return getattr(sys, "last_value", None) if traceback and not traceback.tb_frame.f_back else None


def _limit_finalize() -> None:
    timeouts = [
        each.options.timeout or 0
        for each in failed_sessions
        if each.monitor.diagnosis and each.monitor.diagnosis.kind in ("timeout", "deadlock")
    ]
    uncaught = uncaught_exception()
    if isinstance(uncaught, HcclError) or (uncaught and failed_sessions):
        lib.hccl_limit_finalize(SECONDS_AFTER_UNCAUGHT_ERROR)
    elif timeouts:
        lib.hccl_limit_finalize(max(SECONDS_AFTER_TIMEOUT, *timeouts))
