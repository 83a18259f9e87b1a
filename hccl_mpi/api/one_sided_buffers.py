"""The buffers and offsets of puts and gets."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.invocation import read_integer
from hccl_mpi.arguments.memory import address_of
from hccl_mpi.errors import BadType
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.native.elements import Element
from hccl_mpi.runtime.session import Session

LONGEST_PIECE = 1 << 30


class AccessBuffer:
    """A buffer of a put or a get, as contiguous bytes that MPI 3.1 can count."""

    def __init__(
        self, session: Session, name: str, specification: Any, writable: bool, copied: bool = False
    ) -> None:
        """If it is `copied`, MPI never sees the caller's memory."""
        self._bound, self.units, *element = entry.bind_buffer(
            session, name, specification, writable
        )
        block = self._block = ffi.cast("hccl_blocks *", self._bound.output_address)
        self.name, self.element = name, Element(*element)
        self.nbytes: int = block.length
        self.has_gaps: bool = block.has_gaps
        self.address: int = int(ffi.cast("uintptr_t", block.base)) + block.offset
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
            block = self._block
            view = ffi.new("hccl_view *", (block.base, block.offset, block.layout, block.array))
            copy(view, 0, ffi.cast("char *", self.address), self.nbytes)


def read_items(given: Any) -> Iterator[tuple[str, Any, int]]:
    """(its name, buffer, offset) for each item of a put or a get."""
    if not isinstance(given, Iterable):
        raise BadType(f"items is {given!r:.80}, expected a list of (buffer, offset)")
    for index, item in enumerate(given):
        label = f"items[{index}]"
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise BadType(f"{label} is {item!r:.80}, expected a pair (buffer, offset)")
        yield label, item[0], read_integer(f"the offset of {label}", item[1])
