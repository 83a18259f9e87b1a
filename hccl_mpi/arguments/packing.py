"""Data with gaps travels through a contiguous stand-in. C fills and empties it with MPI_Pack, when
the call starts and ends, so that this works on either engine."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from hccl_mpi.arguments.datatypes import Unit
from hccl_mpi.errors import BadValue
from hccl_mpi.problems import Result

MOST_AT_ONCE = 1 << 30  # MPI_Pack counts bytes in an int.
LARGEST_UNIT = (1 << 31) - 1


class OwnedDatatype:
    """A datatype of our own: the caller may free theirs while the call is in flight."""

    def __init__(self, datatype: MPI.Datatype) -> None:
        self.datatype = datatype.Commit()

    def __del__(self) -> None:
        self.datatype.free()


class Packing(NamedTuple):
    spread: int
    packed: int
    layout: OwnedDatatype
    units: int
    nbytes: int


def pack_units(
    name: str, spread: int, packed: int, count: int, unit: Unit, layout: OwnedDatatype
) -> Iterator[Packing]:
    if unit.size > LARGEST_UNIT:
        raise BadValue(
            f"{name} has a datatype with gaps of {unit.size} bytes, expected less than 2 GiB; "
            "use a larger count of a smaller datatype",
            Result.NOT_SUPPORT,
        )
    step = max(1, MOST_AT_ONCE // max(1, unit.size))
    for first in range(0, count if unit.size else 0, step):
        units = min(step, count - first)
        yield Packing(
            spread + first * unit.extent,
            packed + first * unit.size,
            layout,
            units,
            units * unit.size,
        )


def pack_array(array: NDArray[Any], packed: int) -> Iterator[Packing]:
    """In C order."""
    if array.nbytes <= MOST_AT_ONCE or array.size == 1:
        layout = _layout(array.shape, array.strides, array.itemsize)
        yield Packing(array.ctypes.data, packed, layout, 1, array.nbytes)
        return
    axis = next(axis for axis, length in enumerate(array.shape) if length > 1)
    for half in np.array_split(array, 2, axis):
        yield from pack_array(half, packed)
        packed += half.nbytes


@lru_cache(maxsize=64)
def _layout(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> OwnedDatatype:
    datatype = MPI.BYTE.Create_contiguous(itemsize)
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        inner, datatype = datatype, datatype.Create_hvector(length, 1, stride)
        inner.Free()
    return OwnedDatatype(datatype)
