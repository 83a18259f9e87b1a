"""Makes an array of an object that csrc/frontend/python cannot read by itself."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments import cuda_arrays, dlpack
from hccl_mpi.errors import BadType


def address_of(array: np.ndarray[Any, Any]) -> int:
    # `array.ctypes` imports a module, which fails in a finalizer that runs as Python exits.
    return int(array.__array_interface__["data"][0])


def is_on_device(owner: Any) -> bool:
    if hasattr(owner, "__dlpack_device__"):
        return owner.__dlpack_device__()[0] not in dlpack.HOST_DEVICES
    return hasattr(owner, "__cuda_array_interface__")


def as_array(name: str, owner: Any) -> tuple[Any, ...] | None:
    """An array, which is followed by DLPack's code and bits if it has mere bytes, and then by the
    stream if it lies on a device. None for a device that is not CUDA's."""
    if isinstance(owner, np.generic):
        return (np.broadcast_to(owner, ()),)  # It is read-only.
    if isinstance(owner, np.ndarray) and (found := cuda_arrays.describe(owner)):
        return found
    view = None
    with suppress(TypeError, BufferError):  # As in mpi4py, the other protocols are tried then.
        view = memoryview(owner)
    if view is not None:
        return _of_view(view)
    if is_on_device(owner):
        return cuda_arrays.describe(owner)
    if not hasattr(owner, "__dlpack_device__"):
        kind = type(owner).__name__
        raise BadType(f"{name} is of type {kind}, expected an array or another buffer")
    try:  # NumPy calls every tensor of DLPack before 1.0 read-only, so mpi4py is asked first.
        raw: Any = MPI.buffer(owner)
    except BufferError:
        return (np.from_dlpack(owner),)
    tensor = dlpack.export(
        owner
    )  # NumPy refuses some types that mpi4py takes, such as long double.
    code, bits, shape = tensor.code, tensor.bits, tensor.shape
    if tensor.is_in_fortran_order and len(raw):  # A view with gaps must know of that.
        return np.ndarray(shape, f"V{len(raw) // math.prod(shape)}", raw, order="F"), code, bits
    return np.frombuffer(raw, np.uint8), code, bits


def _of_view(view: memoryview) -> tuple[Any, ...]:
    if view.format.lstrip("@=<") == "P":  # NumPy has no pointers.
        return (np.frombuffer(view, np.uintp),)
    try:
        # NumPy would warn that ctypes leaves the padding out of a structure's format.
        if view.c_contiguous and view.format.startswith("T{") and not _has_objects(view.format):
            return (np.frombuffer(view, f"V{view.itemsize}"),)
        if view.c_contiguous and view.format == "B" and view.itemsize > 1:  # Packed, or a union.
            return (np.frombuffer(view, np.uint8),)
        return (np.asarray(view),)
    except (TypeError, ValueError, NotImplementedError, RuntimeError):
        return np.frombuffer(view, np.uint8), *dlpack.UNKNOWN_TYPE


def _has_objects(record_format: str) -> bool:
    return "O" in "".join(record_format.split(":")[::2])  # Between colons are the fields' names.
