"""Finds the memory behind a Python object."""

from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from hccl_mpi.arguments.datatypes import Unit, unit_of_dtype
from hccl_mpi.arguments.dlpack import dtype_of_tensor
from hccl_mpi.arguments.packing import Packing, pack_array
from hccl_mpi.elements import BFLOAT16, ON_DEVICE
from hccl_mpi.errors import BadBuffer, BadType

_DLPACK_CPU_DEVICES = (1, 3, 11)  # Plain, and pinned by CUDA or ROCm.


class HandOver(Exception):
    """Only MPI can run this call."""

    def __init__(self, reason: str, op: int, count: int = 0, dtype: int = 0) -> None:
        self.reason = reason
        self.signature = {"op": op, "count": count, "dtype": dtype}


class Memory(NamedTuple):
    """Contiguous bytes. For an array with gaps they are a stand-in, which `packings` fill."""

    owner: Any
    address: int
    nbytes: int
    unit: Unit | None
    array: NDArray[Any] | None = None
    packings: tuple[Packing, ...] = ()

    @property
    def addresses(self) -> range:
        return range(self.address, self.address + self.nbytes)

    def surroundings(self) -> range:
        """The addresses that a derived datatype may reach: a view often only marks its start."""
        whole = self.array
        if whole is None or self.packings:
            return self.addresses
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        reaches = [(n - 1) * stride for n, stride in zip(whole.shape, whole.strides, strict=True)]
        start = whole.ctypes.data + sum(reach for reach in reaches if reach < 0)
        return range(start, start + sum(map(abs, reaches)) + whole.itemsize)


def find_memory(name: str, owner: Any, writable: bool) -> Memory:
    if owner is None or owner is MPI.BOTTOM:
        return Memory(None, 0, 0, None)
    if isinstance(owner, np.ndarray | np.generic):
        return _of_array(name, np.asarray(owner), writable, isinstance(owner, np.generic))
    if (view := _view_of(owner)) is not None:
        return _of_view(name, view, writable)
    if hasattr(owner, "__dlpack_device__") and owner.__dlpack_device__()[0] in _DLPACK_CPU_DEVICES:
        return _of_tensor(name, owner, writable)
    if hasattr(owner, "__dlpack_device__") or hasattr(owner, "__cuda_array_interface__"):
        raise HandOver("device buffer", ON_DEVICE)
    raise BadType(f"{name} is of type {type(owner).__name__}, expected an array or another buffer")


def _view_of(owner: Any) -> memoryview | None:
    try:
        return memoryview(owner)
    except TypeError:
        return None


def _of_array(name: str, array: NDArray[Any], writable: bool, read_only: bool = False) -> Memory:
    if array.dtype.hasobject:
        raise BadType(
            f"{name} has dtype {array.dtype}, expected plain data; "
            "the lower-case collectives move Python objects"
        )
    if writable and (read_only or not array.flags.writeable):
        raise BadBuffer(f"{name} is read-only, expected a writable buffer")
    unit = unit_of_dtype(array.dtype)
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return Memory(array, array.ctypes.data, array.nbytes, unit, array)
    stand_in = np.empty(array.nbytes, np.uint8)
    address = stand_in.ctypes.data
    return Memory(stand_in, address, array.nbytes, unit, array, tuple(pack_array(array, address)))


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
    memory = _of_array(name, np.frombuffer(raw, np.uint8), writable)
    if str(getattr(tensor, "dtype", "")).endswith("bfloat16"):
        return memory._replace(unit=Unit.dense(BFLOAT16, BFLOAT16.size))
    dtype = dtype_of_tensor(tensor)
    return memory._replace(unit=None if dtype is None else unit_of_dtype(dtype))
