"""Makes the communicator behind one of torch's process groups."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch.distributed as dist
from mpi4py import MPI

from hccl_mpi.api.comm import Comm
from hccl_mpi.drop_in.failure import end_job_on_exceptions
from hccl_mpi.drop_in.switches import wanted_profile, wanted_summary
from hccl_mpi.errors import CollectiveTimeout
from hccl_mpi.formatting import format_ranks
from hccl_mpi.runtime import profiling
from hccl_mpi.runtime.config import read_options
from hccl_mpi.runtime.faults.thread_timeout import CallInThread
from hccl_mpi.runtime.job import threads_may_call_mpi
from hccl_mpi.torch.process_group import ProcessGroup
from hccl_mpi.torch.rendezvous import check_place


def make_group(options: Any) -> ProcessGroup:
    """Only the group's members call it."""
    if dist.is_initialized():
        check_place(dist.get_rank(), dist.get_world_size())
    else:
        check_place(options.group_rank, options.group_size)
    _join_job()
    # torch always gives a timeout, so the variable could otherwise never count.
    limits = options.timeout.total_seconds(), read_options({}, os.environ).timeout
    timeout = min(filter(None, limits), default=0)
    ranks = options.global_ranks_in_group or range(MPI.COMM_WORLD.size)
    return ProcessGroup(options.store, Comm(_comm_in_time(ranks, timeout), timeout=timeout))


def _comm_in_time(ranks: Sequence[int], timeout: float) -> MPI.Intracomm:
    if not (timeout and threads_may_call_mpi()):
        return _comm_of(ranks)
    making = CallInThread(lambda: _comm_of(ranks))
    if not making.ends_within(timeout):
        raise CollectiveTimeout(f"not all of {format_ranks(ranks)} made the group in {timeout:g} s")
    return making.result()


def _comm_of(ranks: Sequence[int]) -> MPI.Intracomm:
    world = MPI.Intracomm(MPI.COMM_WORLD)
    everyone = world.Get_group()
    members = everyone.Incl(ranks)
    plain = world.Create_group(members)
    members.Free()
    everyone.Free()
    plain.Set_name(
        f"torch's group of {format_ranks(ranks, most_runs=4)}"[: MPI.MAX_OBJECT_NAME - 1]
    )
    plain.Set_errhandler(MPI.ERRORS_RETURN)
    return plain


@cache
def _join_job() -> None:
    end_job_on_exceptions()  # As torchrun would.
    profiling.ask_for(profiling.Reports(wanted_summary(None), wanted_profile(None)))
