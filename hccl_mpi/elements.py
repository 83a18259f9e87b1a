"""The element types and ops that a call's signature names. C knows them by these codes."""

from typing import Any, NamedTuple

import numpy as np


class Element(NamedTuple):
    code: int
    size: int

    @property
    def name(self) -> str:
        return element_name(self.code)

    @property
    def is_swapped(self) -> bool:
        return bool(self.code & _SWAPPED)


# In the order of `hccl_dtype` in csrc/kernels/reduce.h, which goes on with the long doubles.
KERNEL_TYPES = (
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
_NAMES = (
    *KERNEL_TYPES,
    *("longdouble", "clongdouble", "datetime64", "structured", "float8", "bytes", "str"),
)
_SIZES_UNKNOWN_TO_NUMPY = {"bfloat16": 2, "structured": 1, "float8": 1, "bytes": 1, "str": 4}
_SWAPPED = 64

BYTE = Element(_NAMES.index("uint8"), 1)
BFLOAT16 = Element(_NAMES.index("bfloat16"), 2)
DATETIME = Element(_NAMES.index("datetime64"), 8)
STRUCTURED = Element(_NAMES.index("structured"), 1)

# In the order of `hccl_op`, then the other codes of csrc/core/hccl.h.
KERNEL_OPS = ("SUM", "PROD", "MAX", "MIN", "LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR")
PREDEFINED_OPS = (*KERNEL_OPS, "MINLOC", "MAXLOC")
OP_NAMES = (
    *PREDEFINED_OPS,
    *("user-defined", "user-defined and not commutative", "any, on device buffers"),
)
MINLOC, MAXLOC, USER_OP, ORDERED_USER_OP, ON_DEVICE = range(len(KERNEL_OPS), len(OP_NAMES))


def element_name(code: int) -> str:
    order = "big-endian " if np.little_endian else "little-endian "
    return (order if code & _SWAPPED else "") + _NAMES[code & ~_SWAPPED]


def element_of(dtype: np.dtype[Any]) -> Element:
    name, size = _basic(dtype)
    return Element(_NAMES.index(name) | (0 if dtype.isnative or size == 1 else _SWAPPED), size)


def _basic(dtype: np.dtype[Any]) -> tuple[str, int]:
    if dtype.name in KERNEL_TYPES:
        return dtype.name, dtype.itemsize
    if dtype.char in "gG":
        return "longdouble" if dtype.char == "g" else "clongdouble", dtype.itemsize
    if dtype.kind in "mM":
        return "datetime64", dtype.itemsize
    if dtype.kind == "U":
        return "str", 4
    if dtype.names:
        return "structured", 1
    return "float8" if dtype.name.startswith("float8") else "bytes", 1


def element_size(code: int) -> int:
    name = _NAMES[code & ~_SWAPPED]
    return _SIZES_UNKNOWN_TO_NUMPY.get(name) or np.dtype(name).itemsize
