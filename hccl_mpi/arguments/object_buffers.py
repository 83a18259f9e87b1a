"""One communicator's buffers for headers, and the views that read them quickly."""

from collections.abc import Callable
from struct import Struct
from typing import Any

import numpy as np

from hccl_mpi.arguments.serialization import FORM, HEADER_BYTES, PAYLOAD_BYTES, deserialize

# Fresh memory costs more than the transfer into it, so the process keeps one buffer up to this.
LARGEST_SPARE = 16 << 20
_spares: list[memoryview] = []


def borrow(nbytes: int) -> memoryview:
    """At least so many bytes. A call that fails does not give them back: MPI may still write."""
    try:
        if len(spare := _spares.pop()) >= nbytes:
            return spare
    except IndexError:
        pass
    return np.empty(nbytes, np.uint8).data


def give_back(room: memoryview) -> None:
    if len(room) <= LARGEST_SPARE:
        _spares[:] = [room]


def receive_objects(headers: bytearray, fill: Callable[[memoryview, list[int]], None]) -> list[Any]:
    """`fill` puts payloads of these lengths in a row. A header that nobody wrote gives None."""
    lengths = [length for (length,) in PAYLOAD_BYTES.iter_unpack(headers)]
    fill(room := borrow(sum(lengths)), lengths)
    objects, end = [], 0
    for start, length in zip(range(0, len(headers), HEADER_BYTES), lengths, strict=True):
        header, payload = headers[start : start + HEADER_BYTES], room[end : (end := end + length)]
        objects.append(deserialize(header, payload))
    give_back(room)
    return objects


class ObjectBuffers:
    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.one = bytearray(HEADER_BYTES)
        self.all = bytearray(HEADER_BYTES * size)
        self.read_headers = Struct(f"{HEADER_BYTES}s" * size).unpack
        self.forms = memoryview(self.all)[FORM::HEADER_BYTES]
        self.lengths = memoryview(self.all).cast("q")[:: HEADER_BYTES // 8]
        self.nothing = np.empty(0, np.uint8)
        self.no_payloads = [self.nothing, [0] * size]
        # (left, right) in the order of mpi4py's binomial tree, so that floats round alike.
        steps = [1 << power for power in range((size - 1).bit_length())]
        self.pairs = [(i, i + step) for step in steps for i in range(0, size - step, 2 * step)]

    def deserialize_all(self, room: memoryview, lengths: list[int], own: Any = b"") -> list[Any]:
        """The payloads lie in a row in `room`, which is given back. `own` did not travel."""
        objects, start = [], 0
        for header, length in zip(self.read_headers(self.all), lengths):  # noqa: B905
            objects.append(deserialize(header, room[start : start + length] if length else own))
            start += length
        give_back(room)
        return objects
