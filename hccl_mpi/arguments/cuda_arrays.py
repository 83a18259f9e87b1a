"""Finds the memory and the stream of an array on a GPU.

C is given a NumPy array with the device's address, for its shape and type. Nothing may read it.
"""

import math
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from hccl_mpi.arguments import dlpack
from hccl_mpi.native import lib
from hccl_mpi.records import NamedTuple

_UNKNOWN_STREAM, _DEFAULT_STREAM = 0, 1  # As in csrc/device/device.h.
_TYPE_OF_ARRAY = -1, 0


class CudaArray(NamedTuple):
    unreadable: np.ndarray[Any, Any]
    code: int  # DLPack's, or -1 if the array has the right type.
    bits: int
    stream: int

    def __repr__(self) -> str:
        return f"<array on a GPU, of shape {self.unreadable.shape}>"


def is_on_cuda(owner: Any) -> bool:
    """Whether it says so, in a program that uses CUDA."""
    if not lib.hccl_has_device_driver():
        return False
    if _has_own_dlpack(owner):
        return owner.__dlpack_device__()[0] in dlpack.CUDA_DEVICES
    return hasattr(owner, "__cuda_array_interface__")


def describe(owner: Any) -> CudaArray | None:
    """torch and JAX name no stream, but through DLPack they order their work before one of ours."""
    if not is_on_cuda(owner):
        return _through_viewed_array(owner) if isinstance(owner, np.ndarray) else None
    if not _has_own_dlpack(owner):
        return _through_interface(owner.__cuda_array_interface__)
    with _on_device_of(owner):
        interface: dict[str, Any] = {}
        with suppress(Exception):  # Each library has its own error for a type such as bfloat16.
            interface = owner.__cuda_array_interface__
        if interface.get("stream") and (interface["typestr"][1] != "V" or _has_fields(interface)):
            return _through_interface(interface)
        return _through_dlpack(owner, is_read_only=bool(interface) and interface["data"][1])


def stream_of(owner: Any) -> int:
    """CuPy's and torch's is the one that is current now."""
    return found.stream if (found := describe(owner)) else _UNKNOWN_STREAM


def arrays_at(arguments: list[Any], address: int) -> list[tuple[Any, int]]:
    """Those among the arguments of a method of mpi4py's, each with its stream."""
    owners = (each[0] if isinstance(each, list | tuple) and each else each for each in arguments)
    return [
        (owner, found.stream)
        for owner in owners
        if (found := describe(owner))
        and 0 <= address - found.unreadable.ctypes.data < found.unreadable.nbytes
    ]


def viewed_memory(owner: Any) -> tuple[int, int] | None:
    """The start and the bytes of the array that it is a view of, if its library tells."""
    if hasattr(owner, "untyped_storage"):
        return (storage := owner.untyped_storage()).data_ptr(), storage.nbytes()
    if not hasattr(owner, "base") or isinstance(owner, np.ndarray):
        return None
    whole = describe(owner if owner.base is None else owner.base)
    if not whole or not whole.unreadable.flags.forc:
        return None
    return whole.unreadable.ctypes.data, whole.unreadable.nbytes


def _has_own_dlpack(owner: Any) -> bool:
    """Numba's managed arrays inherit NumPy's, which names the CPU."""
    return hasattr(owner, "__dlpack_device__") and not isinstance(owner, np.ndarray)


def _has_fields(interface: dict[str, Any]) -> bool:
    return any(name for name, *_ in interface.get("descr") or ())


def _through_interface(interface: dict[str, Any]) -> CudaArray:
    # By the protocol None means that no wait is needed, but Numba says it of the default stream.
    stream = (interface["stream"] or _DEFAULT_STREAM) if "stream" in interface else _UNKNOWN_STREAM
    return CudaArray(_unreadable(interface, None), *_TYPE_OF_ARRAY, stream)


def _through_viewed_array(view: np.ndarray[Any, Any]) -> CudaArray | None:
    """A slice of Numba's managed or mapped array has lost the interface."""
    found = describe(view.base) if isinstance(view.base, np.ndarray) else None
    return found and found._replace(unreadable=np.asarray(view))


def _on_device_of(owner: Any) -> AbstractContextManager[object]:
    """CuPy and torch take the stream of their current device, even for an array on another."""
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    device: AbstractContextManager[object] = nullcontext()
    if cupy and isinstance(owner, cupy.ndarray):
        device = owner.device
    elif torch and isinstance(owner, torch.Tensor) and owner.is_cuda:
        device = torch.cuda.device(owner.device)
    return device


def _through_dlpack(owner: Any, is_read_only: bool) -> CudaArray:
    stream = lib.hccl_ordering_stream(owner.__dlpack_device__()[1]) or _DEFAULT_STREAM
    tensor = dlpack.export(owner, stream=stream)
    interface = {
        "data": (tensor.address, is_read_only or tensor.is_read_only),
        "typestr": f"|V{tensor.item_bytes}",
        "shape": tensor.shape,
        "strides": tensor.strides,
    }
    return CudaArray(_unreadable(interface, tensor.capsule), tensor.code, tensor.bits, stream)


def _unreadable(interface: dict[str, Any], keeper: object) -> np.ndarray[Any, Any]:
    keys = "data", "typestr", "shape", "strides", *["descr"] * _has_fields(interface)
    known = {key: interface.get(key) for key in keys}
    if not math.prod(interface["shape"]):
        known["data"] = (1, False)  # NumPy takes no null pointer.
    return np.asarray(SimpleNamespace(__array_interface__={**known, "version": 3}, keeper=keeper))
