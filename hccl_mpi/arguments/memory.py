"""Makes an array of an object that csrc/frontend/python cannot read by itself."""

import ctypes
import math
import struct
from contextlib import suppress
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.errors import BadType

_DLPACK_CPU_DEVICES = (1, 3, 11)  # Plain, and pinned by CUDA or ROCm.

UNKNOWN_TYPE, BFLOAT16_TYPE = (0, 0), (4, 16)

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_TENSOR = struct.Struct("P2iiBBHPP")  # Data, device, ndim, code, bits, lanes, shape and strides.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address_of(array: np.ndarray[Any, Any]) -> int:
    # `array.ctypes` imports a module, which fails in a finalizer that runs as Python exits.
    return int(array.__array_interface__["data"][0])


def is_on_device(owner: Any) -> bool:
    if hasattr(owner, "__dlpack_device__"):
        return owner.__dlpack_device__()[0] not in _DLPACK_CPU_DEVICES
    return hasattr(owner, "__cuda_array_interface__")


def as_array(name: str, owner: Any) -> tuple[Any, ...] | None:
    """None for device memory. An array of mere bytes is followed by DLPack's code and bits."""
    if isinstance(owner, np.generic):
        return (np.broadcast_to(owner, ()),)  # It is read-only.
    view = None
    with suppress(TypeError, BufferError):  # As in mpi4py, the other protocols are tried then.
        view = memoryview(owner)
    if view is not None:
        return _of_view(view)
    if is_on_device(owner):
        return None
    if not hasattr(owner, "__dlpack_device__"):
        kind = type(owner).__name__
        raise BadType(f"{name} is of type {kind}, expected an array or another buffer")
    try:  # NumPy calls every tensor of DLPack before 1.0 read-only, so mpi4py is asked first.
        raw: Any = MPI.buffer(owner)
    except BufferError:
        return (np.from_dlpack(owner),)
    code, bits, shape = describe_tensor(owner)
    if shape and len(raw):  # A view with gaps must know of Fortran's order.
        return np.ndarray(shape, f"V{len(raw) // math.prod(shape)}", raw, order="F"), code, bits
    return np.frombuffer(raw, np.uint8), code, bits


def _of_view(view: memoryview) -> tuple[Any, ...]:
    if view.format.lstrip("@=<") == "P":  # NumPy has no pointers.
        return (np.frombuffer(view, np.uintp),)
    try:
        return (np.asarray(view),)
    except (ValueError, NotImplementedError, RuntimeError):
        return np.frombuffer(view, np.uint8), *UNKNOWN_TYPE


def describe_tensor(tensor: Any) -> tuple[int, int, list[int]]:
    """DLPack's code and bits, and the shape of a contiguous one in Fortran order. NumPy refuses
    some types that mpi4py takes, such as long double."""
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = tensor.__dlpack__()
    name = _name_of(capsule)
    head = ctypes.string_at(_pointer_in(capsule, name) + _TENSOR_OFFSETS[name], _TENSOR.size)
    *_, ndim, code, bits, lanes, shape, strides = _TENSOR.unpack(head)
    if lanes != 1:
        code, bits = (5, 2 * bits) if (code, lanes) == (2, 2) else UNKNOWN_TYPE
    read = (ctypes.c_int64 * ndim).from_address
    is_fortrans = ndim > 1 and strides and read(strides)[0] < read(strides)[-1]
    return code, bits, list(read(shape)) if is_fortrans else []


def dtype_of_code(code: int, bits: int) -> np.dtype[Any] | None:
    try:
        return np.dtype(f"{_KINDS[code]}{bits // 8}")
    except (KeyError, TypeError):
        return None
