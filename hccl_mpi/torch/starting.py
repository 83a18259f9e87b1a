"""Starts MPI for torch's processes, whoever has started those."""

import os
import socket
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist

from hccl_mpi.drop_in.failure import end_job_on_exceptions
from hccl_mpi.runtime import machine
from hccl_mpi.torch import joined_job, launchers
from hccl_mpi.torch.mpi_library import library, size_of_started_job

_THREADS_AT_IMPORT = torch.get_num_threads()


def start_mpi(options: Any) -> Sequence[int]:
    """For the members of a new group. Returns their ranks in MPI.COMM_WORLD."""
    if dist.is_initialized():
        rank, size = dist.get_rank(), dist.get_world_size()
    else:
        rank, size = options.group_rank, options.group_size
    if not is_mpis_job(size):
        return joined_job.mpi_ranks_of_group(options)
    check_place(rank, size)
    if options.group_size == size:
        survey_hosts()
    _end_job_on_exceptions()
    return options.global_ranks_in_group or range(size)


def is_mpis_job(size: int) -> bool:
    """Whether mpirun or srun has started the `size` processes of torch as one MPI job."""
    if joined_job.has_joined() or launchers.is_worker(os.environ):
        return False
    if started := size_of_started_job():
        return started == size
    place = launchers.own_place(os.environ)
    return launchers.has_started_job(os.environ) and (not place or place.size == size)


def mpis_world() -> Any:
    library()  # Its error says what to install.
    return import_module("mpi4py.MPI").COMM_WORLD


def check_place(rank: int, size: int) -> None:
    """That torch's processes are MPI's."""
    world = mpis_world()
    if (rank, size) == (world.rank, world.size):
        return
    advice = "Leave RANK and WORLD_SIZE unset"
    if world.size == 1:
        vendor = import_module("mpi4py.MPI").get_vendor()[0]
        advice = (
            f"mpi4py has loaded {vendor}, so use the mpirun of that, or the --mpi of srun that it "
            "needs. If another MPI was meant, try `pip uninstall mpich`"
        )
    raise RuntimeError(
        f"torch takes this process for rank {rank} of {size}, but it is rank {world.rank} of "
        f"{world.size} in its MPI job. {advice}"
    )


@cache
def survey_hosts() -> list[str]:
    """Collective. Returns each rank's host, and sets what the launcher's variables did not tell."""
    world, own = mpis_world(), machine.own_share()
    hosts, shares = zip(*world.allgather((socket.gethostname(), own)), strict=True)
    if world.size > 1 and not joined_job.has_joined():
        host = hosts[world.rank]
        local = hosts[: world.rank].count(host), hosts.count(host)
        launchers.export_variables(launchers.Place(world.rank, world.size, *local))
        _limit_threads(machine.cores_for_one_rank(own, shares))
    return list(hosts)


def _limit_threads(cores: int) -> None:
    has_chosen = os.environ.get("OMP_NUM_THREADS") or torch.get_num_threads() != _THREADS_AT_IMPORT
    if not has_chosen:
        torch.set_num_threads(min(cores, _THREADS_AT_IMPORT))
        os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # Else Accelerate sets them.


@cache
def _end_job_on_exceptions() -> None:
    end_job_on_exceptions()  # As torchrun would.
