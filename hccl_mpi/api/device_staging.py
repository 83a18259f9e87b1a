"""Runs a call on host copies of its device buffers. MPI makes the copies, as only it can."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.buffer_spec import BufferSpec
from hccl_mpi.arguments.calls import Invocation
from hccl_mpi.arguments.dlpack import dtype_of_tensor
from hccl_mpi.arguments.memory import is_on_device
from hccl_mpi.runtime import job

_lock = threading.Lock()


def run_on_host_copies(call: Invocation, run: Callable[[Invocation], BufferSpec | None]) -> None:
    """`run` returns the output. Only that goes back: other calls may be writing around it."""
    (sendbuf, _), (recvbuf, device) = _staged(call.sendbuf), _staged(call.recvbuf)
    output = run(
        call._replace(sendbuf=recvbuf if call.sendbuf is call.recvbuf else sendbuf, recvbuf=recvbuf)
    )
    if device is None or output is None:
        return
    host = MPI.buffer(output.memory.owner)
    for offset, units, unit in output.runs:
        layout = units * unit.size, MPI.BYTE
        if unit.flattened:
            layout = units, MPI.Datatype.fromhandle(unit.flattened.handle)
        target = MPI.buffer.fromaddress(device.address + offset, len(device) - offset)
        _copy([host[offset:], *layout], [target, *layout])


def _staged(specification: Any) -> tuple[Any, MPI.buffer | None]:
    """The specification with a host copy, and the device's memory if it can be written."""
    is_list = isinstance(specification, list | tuple) and specification
    owner, *rest = specification if is_list else [specification]
    if not is_on_device(owner):
        return specification, None
    device = MPI.buffer(owner)
    interface = getattr(owner, "__cuda_array_interface__", None)
    dtype = np.dtype(interface["typestr"]) if interface else dtype_of_tensor(owner) or np.uint8
    host = np.empty(len(device), np.uint8).view(dtype)
    _copy([device, MPI.BYTE], [host, MPI.BYTE])
    return [host, *rest] if rest else host, None if device.readonly else device


def _copy(source: Any, target: Any) -> None:
    with _lock:
        _loopback().Sendrecv(source, 0, 0, target, 0, 0)


@cache
def _loopback() -> MPI.Intracomm:
    return job.private_duplicate(job.own_process())
