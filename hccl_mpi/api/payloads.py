"""The buffers and peers of transfers."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.buffer_spec import BufferSpec, even_blocks
from hccl_mpi.arguments.memory import address_of
from hccl_mpi.errors import BadType, BadValue
from hccl_mpi.native import ffi, lib
from hccl_mpi.result_codes import Fallback, Result

LONGEST_PIECE = 1 << 30


def host_buffer(name: str, specification: Any, writable: bool) -> BufferSpec:
    try:
        return even_blocks(name, specification, writable)
    except Fallback:
        message = f"{name} is a device buffer, expected host memory"
        raise BadValue(message, Result.NOT_SUPPORT) from None


class Payload:
    """A buffer of a put or a get, as contiguous bytes that MPI 3.1 can count."""

    def __init__(self, name: str, specification: Any, writable: bool, copied: bool = False) -> None:
        """If it is `copied`, MPI never sees the caller's memory."""
        spec = self._spec = host_buffer(name, specification, writable)
        self.name, self.element, self.units = name, spec.element, spec.units
        self.nbytes, self.has_gaps = spec.length, spec.has_gaps
        self.address = spec.memory.address + spec.offsets[0]
        self._is_copy = copied or self.has_gaps
        if self._is_copy:
            self._packed = np.empty(self.nbytes, np.uint8)
            self.address = address_of(self._packed)
        self.bytes = MPI.buffer.fromaddress(self.address, self.nbytes)

    def pieces(self) -> Iterator[tuple[int, MPI.buffer]]:
        """Each with its offset."""
        for start in range(0, self.nbytes, LONGEST_PIECE):
            yield start, self.bytes[start : start + LONGEST_PIECE]

    def collect(self) -> None:
        """Before the bytes are sent."""
        self._copy(lib.hccl_gather)

    def deliver(self) -> None:
        """After the bytes have arrived."""
        self._copy(lib.hccl_scatter)

    def _copy(self, copy: Any) -> None:
        if self._is_copy and self.nbytes:
            spec = self._spec
            base = ffi.cast("char *", spec.memory.address)
            view = base, spec.offsets[0], spec.layouts[0], spec.memory.layout
            copy(ffi.new("hccl_view *", view), 0, ffi.cast("char *", self.address), self.nbytes)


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
