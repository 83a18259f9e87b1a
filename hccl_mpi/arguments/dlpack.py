"""Reads the description of a tensor that an object exports through DLPack."""

import ctypes
import struct
from typing import Any

import numpy as np

from hccl_mpi.records import NamedTuple

HOST_DEVICES = (1, 3, 11)  # Plain, and pinned by CUDA or ROCm.
CUDA_DEVICES = (2, 13)  # Plain, and managed.
UNKNOWN_TYPE, BFLOAT16_TYPE = (0, 0), (4, 16)

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
# Data, device, ndim, code, bits, lanes, shape, strides and offset.
_TENSOR = struct.Struct("P2iiBBHPPQ")
_FLAGS_OFFSET, _VERSIONED_OFFSET, _READ_ONLY = 24, 32, 1

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(NamedTuple):
    capsule: object  # It keeps the memory alive.
    address: int
    is_read_only: bool
    code: int
    bits: int
    item_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # In bytes.

    @property
    def is_in_fortran_order(self) -> bool:
        """For one that has no gaps."""
        return self.strides is not None and self.strides[0] < self.strides[-1]


def export(owner: Any, **options: int) -> Tensor:
    try:
        capsule = owner.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = owner.__dlpack__(**options)
    name = _name_of(capsule)
    start, flags = _pointer_in(capsule, name), 0
    if name == b"dltensor_versioned":
        flags = ctypes.c_uint64.from_address(start + _FLAGS_OFFSET).value
        start += _VERSIONED_OFFSET
    fields = _TENSOR.unpack(ctypes.string_at(start, _TENSOR.size))
    data, _, _, ndim, code, bits, lanes, shape, strides, offset = fields
    item_bytes = bits * lanes // 8
    if lanes != 1:
        code, bits = (5, 2 * bits) if (code, lanes) == (2, 2) else UNKNOWN_TYPE
    read = (ctypes.c_int64 * ndim).from_address
    return Tensor(
        capsule,
        data + offset,
        bool(flags & _READ_ONLY),
        code,
        bits,
        item_bytes,
        tuple(read(shape)) if ndim else (),
        tuple(each * item_bytes for each in read(strides)) if ndim and strides else None,
    )


def dtype_of_code(code: int, bits: int) -> np.dtype[Any] | None:
    try:
        return np.dtype(f"{_KINDS[code]}{bits // 8}")
    except (KeyError, TypeError):
        return None
