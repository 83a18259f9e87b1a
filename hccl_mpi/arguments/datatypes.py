"""What one count of a buffer stands for."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from hccl_mpi.errors import BadType, BadTypeCode, BadValue
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.native.elements import BFLOAT16, KERNEL_TYPES, Element, element_of


class Unit(NamedTuple):
    element: Element
    size: int
    extent: int
    reach: range  # The offsets that one unit touches.
    flattened: Any = None  # The `hccl_datatype`, if a datatype was named.

    @classmethod
    def dense(cls, element: Element, size: int) -> "Unit":
        return cls(element, size, size, range(size))

    @property
    def is_one_run(self) -> bool:
        return self.flattened is None or bool(self.flattened.one_run)

    @property
    def is_derived(self) -> bool:
        return not (self.flattened is None or (self.flattened.predefined and self.is_one_run))


@lru_cache(maxsize=256)
def unit_of_dtype(dtype: np.dtype[Any]) -> Unit:
    return Unit.dense(element_of(dtype), dtype.itemsize)


def as_datatype(name: str, given: Any) -> MPI.Datatype:
    if isinstance(given, str):
        try:
            given = MPI.Datatype.fromcode(given)
        except ValueError:
            message = f"{name} names the datatype {given!r}, expected a type code"
            raise BadTypeCode(message) from None
    if not isinstance(given, MPI.Datatype):
        raise BadType(f"{name} has the datatype {given!r:.80}, expected an MPI.Datatype")
    if not given:
        raise BadValue(
            f"{name} has the null datatype, expected a live one", error_class=MPI.ERR_TYPE
        )
    return given


def unit_of_datatype(name: str, given: Any) -> Unit:
    """It stays valid when the datatype is freed."""
    address = entry.acquire_datatype(as_datatype(name, given))
    if not address:
        raise BadValue(f"{name} has a datatype that MPI cannot describe", error_class=MPI.ERR_TYPE)
    flattened = ffi.gc(ffi.cast("hccl_datatype *", address), lib.hccl_release_datatype)
    element = Element(flattened.element, flattened.element_bytes)
    reach = range(flattened.true_start, flattened.true_end)
    return Unit(element, flattened.size, flattened.extent, reach, flattened)


def datatype_for(element: Element, dtype: np.dtype[Any] | None) -> MPI.Datatype:
    """What a user's op is called with where no datatype was named. It is null if MPI has none."""
    if element == BFLOAT16:
        return MPI.BFLOAT16_T
    if dtype is not None and dtype.str[1:] in ("S1", "U1"):
        return MPI.CHAR if dtype.kind == "S" else MPI.WCHAR
    if element.name not in (*KERNEL_TYPES, "longdouble", "clongdouble"):
        return MPI.DATATYPE_NULL
    if dtype is None or element_of(dtype) != element:  # A tensor's memory is seen as bytes.
        dtype = np.dtype(element.name)
    try:
        return MPI.Datatype.fromcode(dtype.char)
    except ValueError:
        return MPI.DATATYPE_NULL
