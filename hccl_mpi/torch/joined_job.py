"""Joins the processes of torchrun or spawn into one MPI job, and ends this one's part in it."""

import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch.distributed as dist

from hccl_mpi.formatting import format_ranks
from hccl_mpi.native import lib
from hccl_mpi.runtime import machine
from hccl_mpi.torch import launchers, pmi
from hccl_mpi.torch.meeting import Meeting
from hccl_mpi.torch.mpi_library import INSTALL_MPICH, is_open_mpi, size_of_started_job

SECONDS_FOR_OTHERS_TO_END = 3

_names: dict[int, str] = {}  # The job's, by our process id, so that a forked child has none.


class Member(NamedTuple):
    host: str
    job: str  # Empty if it has joined none.
    rank_in_job: int | None  # None before MPI has started.


def has_joined() -> bool:
    return os.getpid() in _names


def mpi_ranks_of_group(options: Any) -> list[int]:
    """MPI can start only once, so the members of a process's first group make up its job."""
    size, has_started = options.group_size, bool(size_of_started_job())
    if size == 1:
        with pmi.in_place_of_launchers_variables({}):
            return [_own_rank()]
    if is_open_mpi():
        raise _refusal("Open MPI", size)
    meeting = Meeting(options.store, options.group_rank, size, options.timeout)
    own = Member(_host(), _names.get(os.getpid(), ""), _own_rank() if has_started else None)
    members = [Member(*each) for each in meeting.allgather(own)]
    if all(each.rank_in_job is None for each in members):
        _join(meeting, [each.host for each in members], options.timeout or dist.default_pg_timeout)
        return list(range(size))
    _check_one_job(members, options.global_ranks_in_group or range(size))
    return [each.rank_in_job or 0 for each in members]


def _own_rank() -> int:
    return int(import_module("mpi4py.MPI").COMM_WORLD.Get_rank())


def _host() -> str:
    """MPI takes it for granted that the ranks of a host see the same /dev/shm and processes."""
    marks: list[object] = [socket.gethostname(), machine.own_share().kernel]
    with suppress(OSError):
        marks += os.stat("/dev/shm").st_dev, os.readlink("/proc/self/ns/pid")
    return repr(marks)


def _refusal(mpi: str, size: int) -> RuntimeError:
    return RuntimeError(
        f"{mpi} cannot join processes that its own mpirun has not started. "
        f"Run `{INSTALL_MPICH}`, or start the script with `mpirun -n {size} python`"
    )


def _check_one_job(members: Sequence[Member], ranks: Sequence[int]) -> None:
    pairs = zip(ranks, members, strict=True)
    if early := [rank for rank, each in pairs if each.rank_in_job is not None and not each.job]:
        raise RuntimeError(
            f"MPI has already started on {format_ranks(early)} as a job of one process. Import "
            "mpi4py.MPI and names from hccl_mpi only after init_process_group, or start the "
            f"script with `mpirun -n {len(ranks)} python`"
        )
    if len({each.job for each in members}) > 1:
        raise RuntimeError(
            f"{format_ranks(ranks)} are not in one MPI job, since a process stays in that of its "
            'first group. First make a group of all ranks: new_group(backend="hccl_mpi")'
        )


def _join(meeting: Meeting, hosts: Sequence[str], timeout: timedelta) -> None:
    numbers = {host: number for number, host in enumerate(dict.fromkeys(hosts))}
    earlier_files = _mapped_files()
    pmi.init_mpi(meeting, [numbers[host] for host in hosts])

    from mpi4py import MPI

    world = MPI.Intracomm(MPI.COMM_WORLD)
    if world.Get_size() != meeting.size:
        raise _refusal(f"This build of {MPI.get_vendor()[0]}", meeting.size)
    _names[os.getpid()] = meeting.name
    for comm in world, MPI.COMM_SELF:  # As mpi4py does if it starts MPI itself.
        comm.Set_errhandler(MPI.ERRORS_RETURN)
    # MPICH would remove these in MPI_Finalize, which a rank that is killed never reaches.
    world.Barrier()
    for path in _mapped_files() - earlier_files:
        Path(path).unlink(missing_ok=True)
    _prepare_end(world.Dup(), len(numbers) > 1, timeout.total_seconds())


def _mapped_files() -> set[str]:
    return {
        word
        for word in machine.read_word("/proc/self/maps").split()
        if word.startswith("/dev/shm/mpich_")
    }


def _prepare_end(comm: Any, has_other_hosts: bool, timeout: float) -> None:
    from hccl_mpi.runtime import finalize
    from hccl_mpi.runtime.faults import lost_ranks

    lost_ranks.start_watching(has_other_hosts)
    # Shared memory outlasts its sender, but what is on its way to another host may not.
    seconds = timeout if has_other_hosts else SECONDS_FOR_OTHERS_TO_END
    lib.hccl_depart_at_exit(comm.handle, comm.Get_rank(), comm.Get_size(), seconds, timeout)
    if not launchers.is_child():
        return
    exit_at_once, pid = os._exit, os.getpid()

    def depart_and_exit(status: int) -> NoReturn:
        """multiprocessing ends the children that it has forked with os._exit."""
        try:
            if os.getpid() == pid and "multiprocessing" in sys._getframe(1).f_globals["__name__"]:
                finalize.end()
                lib.hccl_depart(status)
        finally:
            exit_at_once(status)

    os._exit = depart_and_exit
