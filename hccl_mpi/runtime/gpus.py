"""What this process knows of its GPUs, and of whether its MPI takes their memory."""

import ctypes
import itertools
import os
from functools import cache
from typing import TYPE_CHECKING, Any

from mpi4py import MPI

from hccl_mpi.errors import BadValue
from hccl_mpi.native import ffi, lib

if TYPE_CHECKING:
    from hccl_mpi.observe.stats import Stats

# Of MPIs that may have no function to ask: Cray's, Intel's, ParaStation and MVAPICH.
_SWITCHES = (
    "MPICH_GPU_SUPPORT_ENABLED",
    "I_MPI_OFFLOAD",
    "PSP_CUDA",
    "MV2_USE_CUDA",
    "MVP_ENABLE_GPU",
)
_ANSWERS = {"0": False, "false": False, "1": True, "true": True}


@cache
def mpi_is_cuda_aware() -> bool:
    if word := os.environ.get("HCCL_MPI_CUDA_AWARE", "").strip():
        if word.lower() not in _ANSWERS:
            expected = ", ".join(sorted(_ANSWERS))
            raise BadValue(f"HCCL_MPI_CUDA_AWARE is {word!r:.80}, expected one of {expected}")
        return _ANSWERS[word.lower()]
    if any(os.environ.get(name, "") not in ("", "0") for name in _SWITCHES):
        return True
    mpi = ctypes.CDLL(MPI.__file__)
    # Open MPI 4 answers for how it was built, and conda-forge's has the support turned off.
    if hasattr(mpi, "opal_cuda_support") and not ctypes.c_bool.in_dll(mpi, "opal_cuda_support"):
        return False
    return hasattr(mpi, "MPIX_Query_cuda_support") and bool(mpi.MPIX_Query_cuda_support())


def visible_devices() -> list[str]:
    """It loads and starts the driver, so it is for tools only. It makes no context."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [
        f"GPU {number} ({name.value.decode()})"
        for number in range(count.value)
        if not driver.cuDeviceGet(ctypes.byref(device), number)
        and not driver.cuDeviceGetName(name, len(name), device)
    ]


def used_devices() -> list[str]:
    """Those on which a call has had a buffer, by the numbers that this process has for them."""
    number, name = ffi.new("int *"), ffi.new("char[256]")
    found = set()
    for index in itertools.count():
        if not lib.hccl_describe_device(index, number, name, len(name)):
            break
        found.add(f"GPU {number[0]} ({ffi.string(name).decode() or 'unknown'})")
    return sorted(found)


def describe_use(stats: "Stats") -> dict[str, Any] | None:
    """For the summary. `stats` are those of all communicators."""
    counts = lib.hccl_count_device_calls()
    calls = {
        "direct_calls": stats.direct_gpu_calls,
        "staged_calls": counts.run_here - stats.direct_gpu_calls,
        "staged_for_mpi": counts.staged_for_mpi,
        "passed_to_mpi": counts.passed_to_mpi,
    }
    if not any(calls.values()):
        return None
    return {"devices": used_devices(), "direct_failure": stats.direct_gpu_failure, **calls}


def describe_paths(gpu_path: str) -> str:
    """For a host with GPUs."""
    staged = "go through pinned host memory"
    paths = (
        f"collectives {staged}, and messages straight to MPI, which is CUDA-aware"
        if mpi_is_cuda_aware()
        else f"collectives and messages {staged}"
    )
    if gpu_path == "direct":
        paths += ", but large collectives on one host may go from GPU to GPU"
    devices = ", ".join(used_devices())
    return f"{paths}; this rank has used {devices}" if devices else paths
