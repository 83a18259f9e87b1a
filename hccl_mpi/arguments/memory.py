"""Finds the memory behind a Python object."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.datatypes import Unit, unit_of_dtype
from hccl_mpi.arguments.dlpack import dtype_of_tensor
from hccl_mpi.errors import BadBuffer, BadType
from hccl_mpi.native import ffi, lib
from hccl_mpi.native.elements import BFLOAT16, BYTE, ON_DEVICE
from hccl_mpi.result_codes import Fallback

if TYPE_CHECKING:
    from numpy.typing import NDArray

ON_DEVICE_REASON = "device buffer"
_DLPACK_CPU_DEVICES = (1, 3, 11)  # Plain, and pinned by CUDA or ROCm.


class Memory(NamedTuple):
    """In an array with gaps, offsets count the bytes of its elements in C order."""

    owner: Any
    address: int
    nbytes: int
    unit: Unit | None
    array: np.ndarray[Any, Any] | None = None
    layout: Any = ffi.NULL  # Of an array with gaps.
    has_length: bool = True  # A bare address has none.

    def addresses_of(self, offsets: range) -> range:
        """Those between which the data at these offsets lies."""
        if offsets and self.layout and self.array is not None:
            return addresses_in(self.array)
        return range(self.address + offsets.start, self.address + offsets.stop)

    def may_reach(self, offsets: range, beyond_view: bool) -> bool:
        """A view often only marks where a derived datatype starts, so with `beyond_view` the array
        that it views counts too."""
        if offsets.start >= 0 and offsets.stop <= self.nbytes:
            return True
        needed, whole = self.addresses_of(offsets), self.array
        if not self.has_length:
            return needed.start > 0
        if whole is None or self.layout or not beyond_view:
            return False
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        allowed = addresses_in(whole)
        return allowed.start <= needed.start and needed.stop <= allowed.stop


def address_of(array: "NDArray[Any]") -> int:
    # `array.ctypes` imports a module, which fails in a finalizer that runs as Python exits.
    return int(array.__array_interface__["data"][0])


def addresses_in(array: "NDArray[Any]") -> range:
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    start = address_of(array) + sum(reach for reach in reaches if reach < 0)
    return range(start, start + sum(map(abs, reaches)) + array.itemsize)


def find_memory(name: str, owner: Any, writable: bool) -> Memory:
    if owner is None or owner is MPI.BOTTOM:
        return Memory(None, 0, 0, None, has_length=False)
    if type(owner) is MPI.buffer and owner.obj is None and not (writable and owner.readonly):
        # `fromaddress` is often given any length, since mpi4py ignores it beside a count.
        return Memory(owner, owner.address, len(owner), Unit.dense(BYTE, 1), has_length=False)
    if isinstance(owner, np.ndarray | np.generic):
        return _of_array(name, np.asarray(owner), writable, isinstance(owner, np.generic))
    if (view := _view_of(owner)) is not None:
        return _of_view(name, view, writable)
    if is_on_device(owner):
        raise Fallback(ON_DEVICE_REASON, ON_DEVICE)
    if hasattr(owner, "__dlpack_device__"):
        return _of_tensor(name, owner, writable)
    raise BadType(f"{name} is of type {type(owner).__name__}, expected an array or another buffer")


def is_on_device(owner: Any) -> bool:
    if hasattr(owner, "__dlpack_device__"):
        return owner.__dlpack_device__()[0] not in _DLPACK_CPU_DEVICES
    return hasattr(owner, "__cuda_array_interface__")


def _view_of(owner: Any) -> memoryview | None:
    try:
        return memoryview(owner)
    except TypeError:
        return None


def _of_array(name: str, array: "NDArray[Any]", writable: bool, read_only: bool = False) -> Memory:
    if array.dtype.hasobject:
        raise BadType(
            f"{name} has dtype {array.dtype}, expected plain data; "
            "the lower-case collectives move Python objects"
        )
    if writable and (read_only or not array.flags.writeable):
        raise BadBuffer(f"{name} is read-only, expected a writable buffer")
    unit = unit_of_dtype(array.dtype)
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return Memory(array, address_of(array), array.nbytes, unit, array)
    layout = lib.hccl_layout_of_array(array.ndim, array.shape, array.strides, array.itemsize)
    if not layout:
        raise MemoryError
    layout = ffi.gc(layout, lib.hccl_free_layout)
    return Memory(array, address_of(array), array.nbytes, unit, array, layout)


def _of_view(name: str, view: memoryview, writable: bool) -> Memory:
    if view.format.lstrip("@=<") == "P":  # NumPy has no pointers.
        return _of_array(name, np.frombuffer(view, np.uintp), writable)
    try:
        array = np.asarray(view)
    except (ValueError, NotImplementedError, RuntimeError):
        return _of_array(name, np.frombuffer(view, np.uint8), writable)._replace(unit=None)
    return _of_array(name, array, writable)


def _of_tensor(name: str, tensor: Any, writable: bool) -> Memory:
    # NumPy calls every tensor of DLPack before 1.0 read-only, so mpi4py is asked instead.
    try:
        raw: Any = MPI.buffer(tensor)
    except BufferError:
        return _of_array(name, np.from_dlpack(tensor), writable)
    memory = _of_array(name, np.frombuffer(raw, np.uint8), writable)._replace(owner=tensor)
    if str(getattr(tensor, "dtype", "")).endswith("bfloat16"):
        return memory._replace(unit=Unit.dense(BFLOAT16, BFLOAT16.size))
    dtype = dtype_of_tensor(tensor)
    return memory._replace(unit=None if dtype is None else unit_of_dtype(dtype))
