"""neighbor_allgather and neighbor_alltoall. Only its two ends know whether an object has a payload,
so every call makes both steps."""

from collections.abc import Iterable
from typing import Any

from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.api.objects.collectives import one_for_each
from hccl_mpi.arguments.object_buffers import borrow, give_back
from hccl_mpi.arguments.serialization import HEADER, HEADER_BYTES, deserialize, serialize


def neighbor_allgather(self: BaseComm, sendobj: Any) -> list[Any]:
    """Neighbor Gather to All."""
    sources = self._neighbors.sources
    header, payload = serialize(sendobj)
    headers = bytearray(HEADER_BYTES * len(sources))
    self._Neighbor_allgather(header, headers)
    lengths = _payload_lengths(headers)
    room = borrow(sum(lengths))
    self._Neighbor_allgatherv(payload, [room, lengths])
    return _open(sources, headers, room, lengths)


def neighbor_alltoall(self: BaseComm, sendobj: Iterable[Any] | None) -> list[Any]:
    """Neighbor All to All."""
    _, sources, destinations, _ = self._neighbors
    serialized = [*map(serialize, one_for_each(sendobj, len(destinations)))]
    headers = bytearray(HEADER_BYTES * len(sources))
    self._Neighbor_alltoall(b"".join([header for header, _ in serialized]), headers)
    payloads, lengths = [payload for _, payload in serialized], _payload_lengths(headers)
    room = borrow(sum(lengths))
    self._Neighbor_alltoallv([b"".join(payloads), [*map(len, payloads)]], [room, lengths])
    return _open(sources, headers, room, lengths)


def _payload_lengths(headers: bytearray) -> list[int]:
    return [length for _, length, _ in HEADER.iter_unpack(headers)]


def _open(
    sources: tuple[int, ...], headers: bytearray, room: memoryview, lengths: list[int]
) -> list[Any]:
    objects, start = [], 0
    for block, length in enumerate(lengths):
        header = headers[block * HEADER_BYTES : (block + 1) * HEADER_BYTES]
        objects.append(
            None if sources[block] < 0 else deserialize(header, room[start : start + length])
        )
        start += length
    give_back(room)
    return objects
