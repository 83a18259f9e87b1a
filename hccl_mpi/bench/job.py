"""The running job: its description, its output, and how it ends."""

import os
import platform
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpi4py
import numpy as np
from mpi4py import MPI

from hccl_mpi.bench.cuda import Gpu
from hccl_mpi.bench.plain import PlainComm
from hccl_mpi.errors import HcclError
from hccl_mpi.native import entry
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.runtime.machine import own_share
from hccl_mpi.version import VERSION

WORLD = PlainComm(MPI.COMM_WORLD)


def say(*lines: str) -> None:
    if WORLD.rank == 0 and lines:
        print(*lines, sep="\n", flush=True)


def on_rank_0(action: Callable[[], object]) -> None:
    """Collective. Raises its InputError on all ranks."""
    complaint = None
    if WORLD.rank == 0:
        try:
            action()
        except InputError as problem:
            complaint = str(problem), problem.code
    if complaint := WORLD.bcast(complaint):
        raise InputError(*complaint)


def run_together(command: str, work: Callable[[], int]) -> int:
    """Reports once what all ranks raise, and ends the job on what only some may have raised."""
    try:
        return int(entry.call_in_mpi(work))  # MPI's side must be MPI's, under the launcher too.
    except (InputError, HcclError) as error:
        if WORLD.rank == 0:
            print(f"hccl-mpi {command}: {error}", file=sys.stderr, flush=True)
        WORLD.Barrier()  # A launcher ends the job when the first rank fails.
        return 2
    except Exception:
        traceback.print_exc()
        WORLD.Abort(3)


def open_gpu() -> Gpu:
    """Collective. The ranks of a host take its GPUs in turn."""
    hosts = WORLD.allgather(MPI.Get_processor_name())
    complaint = ""
    try:
        gpu = Gpu(hosts[: WORLD.rank].count(hosts[WORLD.rank]))
    except (InputError, RuntimeError) as problem:
        complaint = f"no GPU for rank {WORLD.rank}: {problem}"
    if complaint := next(filter(None, WORLD.allgather(complaint)), ""):
        raise InputError(complaint, Result.NOT_FOUND)
    return gpu


def describe(hosts: int, gpu: Gpu | None = None) -> dict[str, Any]:
    """Collective."""
    shares = WORLD.allgather(own_share())
    cores = len({(share.kernel, core) for share in shares for core in share.cores})
    vendor, version = MPI.get_vendor()
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "hccl_mpi": VERSION,
        "mpi": f"{vendor} {'.'.join(map(str, version))}",
        "mpi4py": mpi4py.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "cpu": model[1] if model else platform.machine(),
        **({"gpu": gpu.name, "gpus": len(set(WORLD.allgather(gpu.uuid)))} if gpu else {}),
        "cores": cores,
        "ranks": WORLD.size,
        "hosts": hosts,
        "oversubscribed": WORLD.size > cores,
        "environment": {
            name: value for name, value in sorted(os.environ.items()) if name.startswith("HCCL_")
        },
    }
