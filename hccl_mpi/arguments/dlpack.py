"""Reads a DLPack tensor's type. NumPy refuses some that mpi4py takes, such as long double."""

import ctypes
import struct
from typing import Any

import numpy as np

UNKNOWN_TYPE, BFLOAT16_TYPE = (0, 0), (4, 16)

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_TYPE_IN_TENSOR = struct.Struct("P2iiBBH")  # After data, device and ndim: code, bits and lanes.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def type_of_tensor(tensor: Any) -> tuple[int, int]:
    """Its code and bits."""
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = tensor.__dlpack__()
    name = _name_of(capsule)
    head = ctypes.string_at(
        _pointer_in(capsule, name) + _TENSOR_OFFSETS[name], _TYPE_IN_TENSOR.size
    )
    *_, code, bits, lanes = _TYPE_IN_TENSOR.unpack(head)
    is_complex = (code, lanes) == (2, 2)
    return (5, 2 * bits) if is_complex else (code, bits) if lanes == 1 else UNKNOWN_TYPE


def dtype_of_code(code: int, bits: int) -> np.dtype[Any] | None:
    try:
        return np.dtype(f"{_KINDS[code]}{bits // 8}")
    except (KeyError, TypeError):
        return None
