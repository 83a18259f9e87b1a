"""Runs a call on host copies of its device buffers. MPI makes the copies, as only it can."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.calls import Invocation
from hccl_mpi.arguments.dlpack import dtype_of_tensor
from hccl_mpi.arguments.memory import is_on_device
from hccl_mpi.runtime import job

_lock = threading.Lock()


def run_on_host_copies(call: Invocation, run: Callable[[Invocation], None]) -> None:
    sendbuf, _ = _staged(call.sendbuf)
    recvbuf, way_back = _staged(call.recvbuf)
    run(
        call._replace(sendbuf=recvbuf if call.sendbuf is call.recvbuf else sendbuf, recvbuf=recvbuf)
    )
    if way_back:
        _copy(*way_back)


def _staged(specification: Any) -> tuple[Any, tuple[Any, MPI.buffer] | None]:
    is_list = isinstance(specification, list | tuple) and specification
    owner, *rest = specification if is_list else [specification]
    if not is_on_device(owner):
        return specification, None
    device = MPI.buffer(owner)
    interface = getattr(owner, "__cuda_array_interface__", None)
    dtype = np.dtype(interface["typestr"]) if interface else dtype_of_tensor(owner) or np.uint8
    host = np.empty(len(device), np.uint8).view(dtype)
    _copy(device, host)
    return [host, *rest] if rest else host, None if device.readonly else (host, device)


def _copy(source: Any, target: Any) -> None:
    with _lock:
        _loopback().Sendrecv([source, MPI.BYTE], 0, 0, [target, MPI.BYTE], 0, 0)


@cache
def _loopback() -> MPI.Intracomm:
    return job.private_duplicate(job.own_process())
