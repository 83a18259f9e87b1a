"""Starts the recording for the summary and the profile. C has hccl_mpi/profile write them."""

import os
import sys
import time

from mpi4py import MPI

from hccl_mpi.errors import BadValue
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime import interposition
from hccl_mpi.runtime.fabric import Fabric, wishes
from hccl_mpi.runtime.faults import watchdog
from hccl_mpi.runtime.helper_process import python_command
from hccl_mpi.runtime.session import Session
from hccl_mpi.topology.object_allgather import allgather


class Reports(NamedTuple):
    summary: str = ""  # "job", "all" for each rank's counts too, or none.
    profile: str = ""  # The file's whole path.


def ask_for(reports: Reports) -> None:
    """Before the set-up, one rank's wish counts for all. Afterwards only for its own figures."""
    earlier = Reports(*wishes)
    wishes[:] = reports.summary or earlier.summary, reports.profile or earlier.profile
    if any(wishes) and (watch := watchdog.job_watch):
        start_recording(watch.fabric)
        _order_report(watch.fabric, Reports(*wishes))


def start_with_job(session: Session, comm: MPI.Intracomm, contexts: list[int]) -> None:
    """Collective, for the communicator whose fabric has started the monitor."""
    fabric = session.family.fabric
    if not any(reports := Reports(*fabric.wishes)):
        return
    from hccl_mpi.runtime.clocks import agree_on_offset

    trouble = _why_unwritable(reports.profile) if reports.profile and not session.rank else ""
    if reports.profile and (trouble := allgather(comm, trouble)[0]):
        raise BadValue(f"the profile {reports.profile!r} {trouble}", Result.OPEN_FILE_FAILURE)
    # The origin is the present on rank 0.
    origin = -agree_on_offset(session, comm, contexts, -time.monotonic_ns())
    if watchdog.job_watch:
        start_recording(fabric, origin)
        _order_report(fabric, reports)


def start_recording(fabric: Fabric, origin_ns: int | None = None) -> None:
    """With no origin on the monotonic clock, the hosts' wall clocks must do."""
    from hccl_mpi.observe import sites

    if origin_ns is None:
        origin_ns = fabric.made_at_ns - time.time_ns() + time.monotonic_ns()
    entry.learn_folders(sites.SKIPPED, sites.INSTALLED)
    lib.hccl_time_calls(ffi.NULL, 0)
    if not lib.hccl_start_profile(origin_ns):
        raise MemoryError


def _why_unwritable(path: str) -> str:
    """It is found out now, and not after hours. An old file stays until there is a new one."""
    if os.path.isdir(path):
        return "is a folder, expected a file"
    if not os.path.isdir(folder := os.path.dirname(path)):
        return f"cannot be written, since there is no folder {folder!r}"
    may_write = os.access(path if os.path.exists(path) else folder, os.W_OK)
    return "" if may_write else "cannot be written: permission denied"


def _order_report(fabric: Fabric, reports: Reports) -> None:
    import json

    order = {**reports._asdict(), "command": _command_line(), "remark": _remark(fabric)}
    command = python_command("hccl_mpi.profile.report", "main", json.dumps(order))
    words = [ffi.new("char[]", word) for word in command]
    entry.keep_forever([words, pointers := ffi.new("char *[]", [*words, ffi.NULL])])
    lib.hccl_set_report_command(pointers)


def _command_line() -> str:
    if any(sys.argv):
        return " ".join(sys.argv)[:1000]
    with open("/proc/self/cmdline", "rb") as file:  # A compiled program's.
        return os.fsdecode(file.read(1000)).replace("\0", " ").strip()


def _remark(fabric: Fabric) -> str:
    if fabric.interposes or not (interposition.address or interposition.why_not):
        return ""
    why = interposition.why_not or "another rank does not take them"
    return f"Collectives of compiled code stay with MPI and are not counted, because {why}"
