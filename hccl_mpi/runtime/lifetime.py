"""Starts the watch with the first communicator, and stops both threads before MPI ends."""

import atexit
import sys
from functools import cache
from typing import TYPE_CHECKING

from mpi4py import MPI

from hccl_mpi import tracing
from hccl_mpi._native import lib
from hccl_mpi.diagnosis import watch
from hccl_mpi.errors import HcclError
from hccl_mpi.runtime.engines import threads_may_call_mpi
from hccl_mpi.runtime.entry import native

if TYPE_CHECKING:
    from hccl_mpi.runtime.session import Session

# How long MPI_Finalize waits for the other ranks after an error, before it aborts the job.
SECONDS_AFTER_UNCAUGHT_ERROR = 3
SECONDS_AFTER_TIMEOUT = 10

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
    tracing.finish()
    # C goes on after Python has ended: see csrc/farewell.c.
    native.keep_forever([*failed_sessions, *(each for each in watch.sessions() if each.launched)])
    timeouts = [
        each.options.timeout or 0
        for each in failed_sessions
        if each.verdict and each.verdict.kind == "timeout"
    ]
    if isinstance(getattr(sys, "last_value", None), HcclError):
        lib.hccl_limit_farewell(SECONDS_AFTER_UNCAUGHT_ERROR)
    elif timeouts:
        lib.hccl_limit_farewell(max(SECONDS_AFTER_TIMEOUT, *timeouts))
