"""Ends the whole job when one rank cannot go on: the others would wait for it for ever."""

import io
import os
import signal
import sys
import time
from contextlib import suppress
from types import ModuleType, TracebackType

SECONDS_FOR_OUTPUT = 0.2  # mpiexec drops what it has not forwarded yet.
_RANKS_PID = os.getpid()


def end_job(code: int) -> None:
    """Returns if this process is the whole job, or if exiting is enough to end it."""
    if os.getpid() != _RANKS_PID:  # A forked child is no rank.
        return
    mpi = sys.modules.get("mpi4py.MPI")
    if not mpi or not mpi.Is_initialized():
        # MPICH's mpiexec leaves the others waiting in MPI_Init unless a signal ends this rank.
        if os.environ.get("PMI_SIZE", "1") != "1":
            _save_output()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
    elif not mpi.Is_finalized() and _has_peers(mpi):
        _save_output(was_interrupted=code == 128 + signal.SIGINT)
        mpi.COMM_WORLD.Abort(code)


def _has_peers(mpi: ModuleType) -> bool:
    from hccl_mpi.api import constructors  # By now it cannot be what starts MPI.

    is_connected = mpi.Comm.Get_parent() or constructors.has_connected
    return bool(mpi.COMM_WORLD.Get_size() > 1 or is_connected)


def _save_output(was_interrupted: bool = False) -> None:
    if isinstance(sys.stderr, io.StringIO) and sys.__stderr__:  # Inside torch's excepthook.
        sys.__stderr__.write(sys.stderr.getvalue())
        sys.stderr = sys.__stderr__
    for stream in sys.stdout, sys.stderr:
        with suppress(AttributeError, OSError, ValueError):  # It may be None, broken or closed.
            stream.flush()
    if (watchdog := sys.modules.get("hccl_mpi.runtime.faults.watchdog")) and watchdog.job_watch:
        watchdog.job_watch.report_failure(was_interrupted)
    if tracing := sys.modules.get("hccl_mpi.observe.tracing"):
        tracing.finish()
    time.sleep(SECONDS_FOR_OUTPUT)


def exit_code(error: BaseException) -> int:
    return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1


def end_job_on_exceptions() -> None:
    earlier = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            earlier(kind, error, trace)
        finally:
            if not hasattr(sys, "ps1") and not sys.flags.inspect:
                end_job(exit_code(error))

    sys.excepthook = hook
