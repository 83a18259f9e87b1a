"""Makes the communicator behind one of torch's process groups."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from mpi4py import MPI

from hccl_mpi.api.comm import Comm
from hccl_mpi.drop_in.switches import wanted_profile, wanted_summary
from hccl_mpi.errors import CollectiveTimeout
from hccl_mpi.formatting import format_ranks
from hccl_mpi.runtime import profiling
from hccl_mpi.runtime.faults.thread_timeout import CallInThread
from hccl_mpi.runtime.job import threads_may_call_mpi
from hccl_mpi.torch.adaptations import adapt
from hccl_mpi.torch.backend import Backend
from hccl_mpi.torch.process_group import ProcessGroup
from hccl_mpi.torch.timeouts import limit_for


def make_group(options: Any, ranks: Sequence[int], request: Mapping[str, Any]) -> ProcessGroup:
    """Only the group's members call it. `ranks` are theirs in MPI.COMM_WORLD. `request` has the
    variables of torch's function that makes groups, since `options` does not name our devices."""
    _join_job()
    timeout = limit_for(options.timeout)
    backend = Backend(Comm(_comm_in_time(ranks, timeout), timeout=timeout))
    names = request["backend_config"].get_device_backend_map()
    devices = [device for device, name in names.items() if name == "hccl_mpi"]
    # With no GPU, NCCL would refuse to start, and no tensor can be meant for it.
    lacks_gpu = "nccl" in names.values() and not torch.cuda.is_available()
    left_out = ["hccl_mpi", "nccl"] if lacks_gpu else ["hccl_mpi"]
    rest = ",".join(f"{device}:{name}" for device, name in names.items() if name not in left_out)
    others = _group_of_other_backends(rest, options, request["backend_options"]) if rest else None
    return ProcessGroup(request["prefix_store"], backend, devices, others)


def _group_of_other_backends(names: str, options: Any, backend_options: Any) -> Any:
    """Once a back end has made a whole group, as ours does, torch makes no others."""
    c10d, tag = dist.distributed_c10d, "hccl_mpi's other devices"
    group, _ = c10d._new_process_group_helper(
        options.group_size,
        options.group_rank,
        options.global_ranks_in_group,
        c10d.Backend(names),
        options.store,
        options.group_id,
        backend_options,
        options.timeout,
        pg_tag=tag,
    )
    # Ours takes its place and its name.
    world = c10d._world
    for table in world.pg_map, world.pg_names, world.pg_backend_config, world.pg_group_ranks:
        table.pop(group, None)
    del world.tags_to_pg[world.pg_to_tag.pop(group)]
    c10d._unregister_process_group(options.group_id)
    return group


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
    adapt()
    profiling.ask_for(profiling.Reports(wanted_summary(None), wanted_profile(None)))
