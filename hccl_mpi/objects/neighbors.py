"""neighbor_allgather and neighbor_alltoall. Only its two ends know whether an object has a parcel,
so every call makes both steps."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hccl_mpi.errors import BadValue
from hccl_mpi.objects.envelopes import ENVELOPE, ENVELOPE_BYTES, seal, unseal
from hccl_mpi.objects.mailbox import borrow, give_back

if TYPE_CHECKING:
    from hccl_mpi.derived import Topocomm


def neighbor_allgather(self: "Topocomm", sendobj: Any) -> list[Any]:
    """Neighbor Gather to All."""
    sources = self._neighbors.sources
    envelope, parcel = seal(sendobj)
    envelopes = bytearray(ENVELOPE_BYTES * len(sources))
    self._Neighbor_allgather(envelope, envelopes)
    lengths = _parcel_lengths(envelopes)
    room = borrow(sum(lengths))
    self._Neighbor_allgatherv(parcel, [room, lengths])
    return _open(sources, envelopes, room, lengths)


def neighbor_alltoall(self: "Topocomm", sendobj: Iterable[Any] | None) -> list[Any]:
    """Neighbor All to All."""
    _, sources, destinations, _ = self._neighbors
    objects = [None] * len(destinations) if sendobj is None else [*sendobj]
    if len(objects) != len(destinations):
        raise BadValue(f"expecting {len(destinations)} items, got {len(objects)}")
    sealed = [*map(seal, objects)]
    envelopes = bytearray(ENVELOPE_BYTES * len(sources))
    self._Neighbor_alltoall(b"".join([envelope for envelope, _ in sealed]), envelopes)
    parcels, lengths = [parcel for _, parcel in sealed], _parcel_lengths(envelopes)
    room = borrow(sum(lengths))
    self._Neighbor_alltoallv([b"".join(parcels), [*map(len, parcels)]], [room, lengths])
    return _open(sources, envelopes, room, lengths)


def _parcel_lengths(envelopes: bytearray) -> list[int]:
    return [length for _, length, _ in ENVELOPE.iter_unpack(envelopes)]


def _open(
    sources: tuple[int, ...], envelopes: bytearray, room: memoryview, lengths: list[int]
) -> list[Any]:
    objects, start = [], 0
    for block, length in enumerate(lengths):
        envelope = envelopes[block * ENVELOPE_BYTES : (block + 1) * ENVELOPE_BYTES]
        objects.append(
            None if sources[block] < 0 else unseal(envelope, room[start : start + length])
        )
        start += length
    give_back(room)
    return objects
