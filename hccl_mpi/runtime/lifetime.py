"""Starts the watch with the first communicator, and stops both threads before MPI ends."""

import atexit
import sys
from functools import cache
from typing import TYPE_CHECKING

from mpi4py import MPI

from hccl_mpi._native import lib
from hccl_mpi.diagnosis import mail, watch
from hccl_mpi.diagnosis.signatures import Signature
from hccl_mpi.errors import HcclError
from hccl_mpi.extension import native
from hccl_mpi.logs import logger
from hccl_mpi.runtime.engines import threads_may_call_mpi

if TYPE_CHECKING:
    from hccl_mpi.runtime.session import Session

# How long MPI_Finalize waits for the other ranks after an error, before it aborts the job.
SECONDS_AFTER_UNCAUGHT_ERROR = 3
SECONDS_AFTER_TIMEOUT = 10
MOST_LAST_CALLS = 3

# MPI may still hold their transfers, so they outlive their communicators.
failed_sessions: set["Session"] = set()


@cache
def begin() -> None:
    if threads_may_call_mpi():
        watch.start_thread()
    atexit.register(_end)
    keyval = MPI.Comm.Create_keyval(delete_fn=lambda *_: _end())  # For an explicit MPI.Finalize().
    MPI.COMM_SELF.Set_attr(keyval, True)


@cache
def _end() -> None:
    watch.stop_thread()
    lib.hccl_stop_aicpu()
    if tracing := sys.modules.get("hccl_mpi.tracing"):
        tracing.finish()
    # C goes on after Python has ended: see csrc/core/finalize.c.
    native.keep_forever([failed_sessions, mail.arriving, watch.sessions()])
    lib.hccl_set_mismatch_note(_last_calls().encode())
    for session in failed_sessions:
        if (
            session.verdict
            and session.verdict.kind == "mismatch"
            and not session.verdict_was_raised
        ):
            logger.error("rank %d: %s", session.rank, session.verdict.message)
    _limit_farewell()


def _last_calls() -> str:
    calls = []
    for session in watch.sessions()[-MOST_LAST_CALLS:]:
        journal = lib.hccl_comm_journal(session.comm)
        if journal.started:
            record = journal.records[journal.started % lib.HCCL_JOURNAL_LENGTH]
            signature = Signature.of(record.signature)
            calls.append(f"; rank {session.rank} ended with call {journal.started}, {signature}")
    return "".join(calls)


def _limit_farewell() -> None:
    timeouts = [
        each.options.timeout or 0
        for each in failed_sessions
        if each.verdict and each.verdict.kind == "timeout"
    ]
    uncaught = getattr(sys, "last_value", None)
    if isinstance(uncaught, HcclError) or (uncaught and failed_sessions):
        lib.hccl_limit_finalize(SECONDS_AFTER_UNCAUGHT_ERROR)
    elif timeouts:
        lib.hccl_limit_finalize(max(SECONDS_AFTER_TIMEOUT, *timeouts))
