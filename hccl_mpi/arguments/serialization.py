"""The headers and payloads of lower-case collectives. See csrc/frontend/python/object_header.h."""

from collections.abc import Callable
from struct import Struct
from typing import Any

import numpy as np

from hccl_mpi.native import entry, ffi, lib

Header = bytes | bytearray

HEADER_BYTES: int = ffi.sizeof("hccl_object_header")
FORM, OP, PAYLOADS_FOLLOW = (
    int(ffi.offsetof("hccl_object_header", field)) for field in ("form", "op", "payloads_follow")
)
PAYLOAD_BYTES = Struct(f"q{HEADER_BYTES - 8}x")  # A header starts with them.

ARRAY: int = lib.HCCL_PLAIN_ARRAY
FIRST_NUMBER: int = lib.HCCL_PYTHON_FLOAT

# csrc/frontend/python/object_methods.c describes these.
serialize: Callable[..., tuple[bytes, Any]] = entry.serialize
deserialize: Callable[[Header, Any], Any] = entry.deserialize
array_for: Callable[[Header], np.ndarray[Any, Any]] = entry.array_for
# These give a list of the objects in a row of headers, or None.
_Reader = Callable[[Header], list[Any] | None]
read_inline: _Reader = entry.read_inline
read_numbers_of_one_op: _Reader = entry.read_numbers_of_one_op


def bytes_of(array: np.ndarray[Any, Any]) -> memoryview:
    return array.ravel("A").view(np.uint8).data


_PLAIN_DTYPES = [np.dtype(code) for code in "dlfi?DFbBhHILqQegG"]  # The most frequent come first.
entry.learn_serialization(np.float64, np.int64, np.empty, _PLAIN_DTYPES, bytes_of)
