"""torch.distributed's Gloo as a further peer, over the loopback interface of one host."""

import importlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hccl_mpi.bench.comparison import Side
from hccl_mpi.bench.stopwatch import Contender, Stopwatch
from hccl_mpi.bench.workload import Workload
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.schedule.collectives import REDUCING, Collective

C = Collective
_TYPES = ("int8", "uint8", "int32", "int64", "float16", "float32", "float64")
_OPS = {"SUM": "SUM", "PROD": "PRODUCT", "MAX": "MAX", "MIN": "MIN"}
_FUNCTIONS = {
    C.ALLREDUCE: "all_reduce",
    C.REDUCE: "reduce",
    C.BCAST: "broadcast",
    C.SCATTER: "scatter",
    C.ALLGATHER: "all_gather_single",
    C.REDUCE_SCATTER_BLOCK: "reduce_scatter_single",
    C.ALLTOALL: "all_to_all_single",
}


@contextmanager
def gloo_peer(watch: Stopwatch) -> Iterator[Callable[[Workload], Side | None]]:
    world = watch.world
    if len(watch.hosts) > 1:
        raise InputError(f"--gloo needs one host, but the job has {len(watch.hosts)}")
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise InputError(f"--gloo needs the package torch: {error}", Result.NOT_FOUND) from None
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        store = torch.distributed.FileStore(world.bcast(f"{folder}/store"), world.size)
        torch.distributed.init_process_group(
            "gloo", store=store, rank=world.rank, world_size=world.size
        )
        yield lambda workload: _side(torch, workload)
        torch.distributed.destroy_process_group()
        del store
        watch.meet()


def _side(torch: Any, given: Workload) -> Side | None:
    """None where Gloo lacks the call, the type or the op."""
    case, collective = given.case, given.case.collective
    function = getattr(torch.distributed, _FUNCTIONS.get(collective, ""), None)
    if not function or case.dtype_name not in _TYPES or case.op not in _OPS:
        return None
    # Gloo has each call either in place or not.
    case = replace(case, in_place=collective in (C.ALLREDUCE, C.REDUCE))
    workload = given.for_case(case)
    output = torch.from_numpy(workload.output)
    op = [getattr(torch.distributed.ReduceOp, _OPS[case.op])] if collective in REDUCING else []

    def arguments(row: Any) -> tuple[Any, ...]:
        if collective is C.ALLREDUCE:
            return row, *op
        if collective in (C.REDUCE, C.BCAST):
            return row, case.root, *op
        if collective is C.SCATTER:
            blocks = list(row.chunk(case.ranks)) if given.rank == case.root else None
            return output, blocks, case.root
        return output, row, *op

    batch = [arguments(torch.from_numpy(row)) for row in workload.rows]
    return Side("Gloo", Contender(function, batch, workload.rewrite), workload)
