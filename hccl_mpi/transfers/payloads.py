"""A buffer in any of mpi4py's forms, as contiguous bytes that MPI 3.1 can count."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

from mpi4py import MPI

from hccl_mpi.arguments.memory import HandOver
from hccl_mpi.arguments.packing import OwnedDatatype, Packing
from hccl_mpi.arguments.sides import even_side
from hccl_mpi.errors import BadType, BadValue
from hccl_mpi.problems import Result

LONGEST_PIECE = 1 << 30


class Payload:
    def __init__(self, name: str, specification: Any, writable: bool) -> None:
        try:
            side = self._side = even_side(name, specification, writable)
        except HandOver:
            message = f"{name} is a device buffer, expected host memory"
            raise BadValue(message, Result.NOT_SUPPORT) from None
        self.name, self.element, self.units = name, side.element, side.units
        self.address, self.nbytes = side.base, side.length
        self.has_gaps = bool(side.packings or side.memory.packings)
        self.bytes = MPI.buffer.fromaddress(self.address, self.nbytes)

    def pieces(self) -> Iterator[tuple[int, MPI.buffer]]:
        """Each with its offset."""
        for start in range(0, self.nbytes, LONGEST_PIECE):
            yield start, self.bytes[start : start + LONGEST_PIECE]

    def collect(self) -> None:
        """Before the bytes are sent."""
        _pack([*self._side.memory.packings, *self._side.packings])

    def deliver(self) -> None:
        """After the bytes have arrived."""
        side, memory = self._side, self._side.memory
        if memory.packings and (side.packings or self.nbytes < memory.nbytes):
            arrived: Any = self.bytes.tobytes()
            _pack(memory.packings)  # What the transfer leaves alone must survive the unpacking.
            self.bytes[:] = arrived
        for packing in (*side.packings, *memory.packings):
            layout, spread, packed = _ends(packing)
            layout.datatype.Unpack(packed, 0, spread, MPI.COMM_SELF)


def _pack(packings: Iterable[Packing]) -> None:
    for packing in packings:
        layout, spread, packed = _ends(packing)
        layout.datatype.Pack(spread, packed, 0, MPI.COMM_SELF)


def _ends(packing: Packing) -> tuple[OwnedDatatype, MPI.buffer, MPI.buffer]:
    """mpi4py takes the count from the spread buffer's length and the datatype's extent."""
    layout, length = packing.layout, packing.units * packing.layout.datatype.extent
    if length <= 0:
        whole = OwnedDatatype(layout.datatype.Create_contiguous(packing.units))
        layout, length = OwnedDatatype(whole.datatype.Create_resized(0, 1)), 1
    spread = MPI.buffer.fromaddress(packing.spread, length)
    return layout, spread, MPI.buffer.fromaddress(packing.packed, packing.nbytes)


def read_pairs(name: str, given: Any, second: str) -> Iterator[tuple[str, Any, int]]:
    """(its name, buffer, integer) for each item of a list such as [(buffer, rank), ...]."""
    if not isinstance(given, Iterable):
        raise BadType(f"{name} is {given!r:.80}, expected a list of (buffer, {second})")
    for index, item in enumerate(given):
        label = f"{name}[{index}]"
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise BadType(f"{label} is {item!r:.80}, expected a pair (buffer, {second})")
        yield label, item[0], read_integer(f"the {second} of {label}", item[1])


def read_integer(name: str, given: Any) -> int:
    try:
        return operator.index(given)
    except TypeError:
        raise BadType(f"{name} is {given!r:.80}, expected an integer") from None


def check_peer(name: str, peer: int, size: int) -> None:
    if not 0 <= peer < size:
        message = f"{name} names rank {peer}, expected 0 to {size - 1}"
        raise BadValue(message, error_class=MPI.ERR_RANK)
