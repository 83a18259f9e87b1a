"""The element types and ops that a call's signature names. C knows them by these codes."""

import sys
from itertools import combinations
from typing import TYPE_CHECKING, Any

from hccl_mpi.native import enum_names, ffi, lib
from hccl_mpi.records import NamedTuple

if TYPE_CHECKING:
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


_REDUCIBLE = tuple(name.lower() for name in enum_names("hccl_dtype"))
KERNEL_TYPES = _REDUCIBLE[: lib.HCCL_LONGDOUBLE]  # Those that are the same on every processor.
ELEMENT_NAMES = (*_REDUCIBLE, "packed", "datetime64", "structured", "float8", "bytes", "str")
_SIZES_NOT_IN_NAMES = {
    "longdouble": ffi.sizeof("long double"),
    "clongdouble": 2 * ffi.sizeof("long double"),
    "str": 4,
}
_SWAPPED = 64

BYTE = Element(ELEMENT_NAMES.index("uint8"), 1)
BFLOAT16 = Element(ELEMENT_NAMES.index("bfloat16"), 2)
DATETIME = Element(ELEMENT_NAMES.index("datetime64"), 8)
PACKED = Element(lib.HCCL_PACKED, 1)
STRUCTURED = Element(ELEMENT_NAMES.index("structured"), 1)

OPS_THAT_DO_NOT_REDUCE = ("OP_NULL", "REPLACE", "NO_OP")
USER_OP: int = lib.HCCL_USER_OP
ORDERED_USER_OP: int = lib.HCCL_ORDERED_USER_OP
ON_DEVICE: int = lib.HCCL_ANY_OP_ON_DEVICE
NO_OP: int = lib.HCCL_NO_OP

PREDEFINED_OPS = enum_names("hccl_op")
KERNEL_OPS = PREDEFINED_OPS[: lib.HCCL_MINLOC]  # Those that work element by element.
OP_NAMES = {
    **dict(enumerate(PREDEFINED_OPS)),
    USER_OP: "user-defined",
    ORDERED_USER_OP: "user-defined and not commutative",
    lib.HCCL_AVERAGE: "AVG",
    ON_DEVICE: "any, on device buffers",
}


def types_match(*codes: int) -> bool:
    return all(lib.hccl_types_match(*pair) for pair in combinations({*codes}, 2))


def element_name(code: int) -> str:
    order = "big-endian " if sys.byteorder == "little" else "little-endian "
    return (order if code & _SWAPPED else "") + ELEMENT_NAMES[code & ~_SWAPPED]


def element_of(dtype: "np.dtype[Any]") -> Element:
    name, size = _basic(dtype)
    return Element(
        ELEMENT_NAMES.index(name) | (0 if dtype.isnative or size == 1 else _SWAPPED), size
    )


def _basic(dtype: "np.dtype[Any]") -> tuple[str, int]:
    # `dtype.name` imports a module, which fails in a finalizer that runs as Python exits.
    name = dtype.type.__name__.rstrip("_")
    if dtype.kind in "iu":
        name = f"{'uint' if dtype.kind == 'u' else 'int'}{8 * dtype.itemsize}"
    if name in KERNEL_TYPES:
        return name, dtype.itemsize
    if dtype.char in "gG":
        return "longdouble" if dtype.char == "g" else "clongdouble", dtype.itemsize
    if dtype.kind in "mM":
        return "datetime64", dtype.itemsize
    if dtype.kind == "U":
        return "str", 4
    if dtype.names:
        return "structured", 1
    return "float8" if name.startswith("float8") else "bytes", 1


def element_size(code: int) -> int:
    name = ELEMENT_NAMES[code & ~_SWAPPED]
    bits = "".join(filter(str.isdigit, name))
    return int(bits) // 8 if bits else _SIZES_NOT_IN_NAMES.get(name, 1)


def element_named(name: str) -> Element:
    return Element(code := ELEMENT_NAMES.index(name), element_size(code))
