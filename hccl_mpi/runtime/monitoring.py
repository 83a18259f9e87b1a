"""Starts the monitor, with the first fabric that has all ranks of the job in their order."""

import faulthandler
import os
import signal
import threading
from contextlib import suppress

from mpi4py import MPI

from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.runtime import interposition, job
from hccl_mpi.runtime.config import Options
from hccl_mpi.runtime.fabric import Fabric
from hccl_mpi.runtime.faults import watchdog
from hccl_mpi.runtime.faults.job_watch import JobWatch

# No handler stays for it. faulthandler only files its settings under a signal's number.
_UNUSED_SIGNAL = signal.SIGRTMAX - 7
# So that the line is out before the others' time is up.
ABSENCE_AS_PART_OF_TIMEOUT = 0.75


def start(fabric: Fabric, comm: MPI.Intracomm) -> None:
    """Local. A rank that is short of memory or threads goes without."""
    if not (board := fabric.board):
        return
    hosts = fabric.topology.hosts
    addresses = [
        (hosts[fabric.topology.host_of(rank)][0], pid, descriptor)
        for rank, (pid, descriptor) in enumerate(zip(fabric.pids, fabric.boards, strict=True))
    ]
    lasting = {
        "addresses": ffi.new("hccl_board_address[]", addresses),
        "threads_of_mpi": ffi.new("int[]", [*_threads_of_mpi(), 0]),
    }
    entry.keep_forever(lasting)
    settings = {
        "board": board.mapping.address,
        "job": fabric.name,
        "rank": fabric.rank,
        "size": len(addresses),
        "comm": (MPI.COMM_WORLD if MPI.Is_initialized() else comm).handle,
        "fabric": fabric.transports,
    }
    if lib.hccl_start_monitor(ffi.new("hccl_monitor_settings *", settings | lasting)):
        _lend_stack_dumper()
        _bypass_prterun()
        watchdog.job_watch = JobWatch(fabric)
        lib.hccl_observe_calls(True)


def apply_options(options: Options) -> None:
    if options.timeout and watchdog.job_watch:
        lib.hccl_fail_on_deadlock()
        if watchdog.job_watch.fabric.topology.host_count > 1 and not job.threads_may_call_mpi():
            lib.hccl_report_absence_after(ABSENCE_AS_PART_OF_TIMEOUT * options.timeout)


def _threads_of_mpi() -> set[int]:
    try:
        threads = set(map(int, os.listdir("/proc/self/task")))
    except OSError:
        return set()
    pythons = {each.native_id for each in threading.enumerate()}
    return threads - pythons - interposition.threads_before_init() - {os.getpid()}


def _lend_stack_dumper() -> None:
    """For a rank in which compiled code keeps the GIL."""
    if (descriptor := lib.hccl_create_memory_file()) >= 0:
        lib.hccl_save_signal(_UNUSED_SIGNAL)
        with suppress(OSError, RuntimeError):
            faulthandler.register(_UNUSED_SIGNAL, descriptor)
            lib.hccl_take_stack_dumper(_UNUSED_SIGNAL, descriptor)


def _bypass_prterun() -> None:
    """Open MPI 5's mpiexec drops all that the ranks print after Ctrl-C."""
    with suppress(OSError):
        if os.path.basename(os.readlink(f"/proc/{os.getppid()}/exe")) in ("prte", "prterun"):
            lib.hccl_set_file_for_sigterm(b"/proc/%d/fd/2" % os.getppid())
