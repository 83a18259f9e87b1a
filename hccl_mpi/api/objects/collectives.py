"""The lower-case collectives that only move objects."""

from collections.abc import Callable, Iterable
from typing import Any

from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.api.objects.checks import as_root, compare_ops
from hccl_mpi.arguments.object_buffers import ObjectBuffers, borrow, give_back, receive_objects
from hccl_mpi.arguments.serialization import (
    ARRAY,
    FORM,
    HEADER_BYTES,
    PAYLOAD_BYTES,
    PAYLOADS_FOLLOW,
    array_for,
    bytes_of,
    deserialize,
    read_inline,
    serialize,
)
from hccl_mpi.errors import BadValue


def barrier(self: BaseComm) -> None:
    """Barrier synchronization."""
    self._Barrier()


def bcast(self: BaseComm, obj: Any, root: int = 0) -> Any:
    """Broadcast."""
    root = root if type(root) is int else as_root(root)
    buffers = self._object_buffers or self._make_object_buffers()
    if root == buffers.rank:
        header, payload = serialize(obj)
        self._Bcast(header, root)
        if payload:
            self._Bcast(payload, root)
        return deserialize(header, payload)
    self._Bcast(buffers.one, root)
    if found := read_inline(buffers.one):
        return found[0]
    return _receive(buffers.one, lambda room: self._Bcast(room, root))


def _receive(header: bytearray, fill: Callable[[memoryview], None]) -> Any:
    (length,) = PAYLOAD_BYTES.unpack(header)
    if length and header[FORM] == ARRAY:
        fill(bytes_of(array := array_for(header)))
        return array
    room = borrow(length)
    fill(payload := room[:length])
    obj = deserialize(header, payload)
    give_back(room)
    return obj


def gather(self: BaseComm, sendobj: Any, root: int = 0) -> list[Any] | None:
    """Gather."""
    root = root if type(root) is int else as_root(root)
    return gather_operands(self, sendobj, root, None)


def gather_operands(self: BaseComm, sendobj: Any, root: int, op: Any) -> list[Any] | None:
    buffers = self._object_buffers or self._make_object_buffers()
    header, payload = serialize(sendobj, op)
    self._Gather(header, buffers.all, root)
    # Only the root knows whether anyone has a payload, unless there is just one other rank.
    if root != buffers.rank:
        if payload or buffers.size > 2:
            self._Gatherv(payload or buffers.nothing, None, root)
        return None
    if op is not None:
        compare_ops(self, buffers.all, "reduce")
    if not any(buffers.lengths):
        if buffers.size > 2:
            self._Gatherv(buffers.nothing, buffers.no_payloads, root)
        return read_inline(buffers.all)
    return buffers.deserialize_all(*collect_payloads(self, buffers, buffers.size > 2), payload)


def collect_payloads(
    comm: BaseComm, buffers: ObjectBuffers, always: bool
) -> tuple[memoryview, list[int]]:
    """The root's side of a Gatherv of the others' payloads."""
    lengths = buffers.lengths.tolist()
    lengths[buffers.rank] = 0
    room = borrow(total := sum(lengths))
    if total or always:
        comm._Gatherv(buffers.nothing, [room, lengths], buffers.rank)
    return room, lengths


def allgather(self: BaseComm, sendobj: Any) -> list[Any]:
    """Gather to All."""
    buffers = self._object_buffers or self._make_object_buffers()
    header, payload = serialize(sendobj)
    self._Allgather(header, buffers.all)
    return read_inline(buffers.all) or share_payloads(self, buffers, payload)


def share_payloads(comm: BaseComm, buffers: ObjectBuffers, payload: Any) -> list[Any]:
    """Returns all ranks' objects. Every rank has all the headers already."""
    lengths = buffers.lengths.tolist()
    room = borrow(sum(lengths))
    comm._Allgatherv(payload, [room, lengths])
    return buffers.deserialize_all(room, lengths)


def scatter(self: BaseComm, sendobj: Iterable[Any] | None, root: int = 0) -> Any:
    """Scatter."""
    root = root if type(root) is int else as_root(root)
    buffers = self._object_buffers or self._make_object_buffers()
    if root != buffers.rank:
        self._Scatter(None, buffers.one, root)
        if found := read_inline(buffers.one):
            return found[0]
        return _receive(buffers.one, lambda room: self._Scatterv(None, room, root))
    headers, payloads = _serialize_each(buffers, sendobj)
    self._Scatter(headers, buffers.one, root)
    if payloads is None:
        return deserialize(buffers.one, b"")
    own, room, lengths = _line_up(payloads, root)
    self._Scatterv([room, lengths], buffers.nothing, root)
    return deserialize(buffers.one, own)


def alltoall(self: BaseComm, sendobj: Iterable[Any] | None) -> list[Any]:
    """All to All Scatter/Gather."""
    buffers = self._object_buffers or self._make_object_buffers()
    headers, payloads = _serialize_each(buffers, sendobj)
    self._Alltoall(headers, buffers.all)
    if found := read_inline(buffers.all):
        return found
    own, *outgoing = _line_up(payloads, buffers.rank) if payloads else (b"", *buffers.no_payloads)
    lengths = buffers.lengths.tolist()
    lengths[buffers.rank] = 0
    room = borrow(sum(lengths))
    self._Alltoallv(outgoing, [room, lengths])
    return buffers.deserialize_all(room, lengths, own)


# Only its two ends know whether an object has a payload, so these two always make both steps.


def neighbor_allgather(self: BaseComm, sendobj: Any) -> list[Any]:
    """Neighbor Gather to All."""
    header, payload = serialize(sendobj)
    headers = bytearray(HEADER_BYTES * len(self._neighbors.sources))
    self._Neighbor_allgather(header, headers)
    return receive_objects(headers, lambda *room: self._Neighbor_allgatherv(payload, [*room]))


def neighbor_alltoall(self: BaseComm, sendobj: Iterable[Any] | None) -> list[Any]:
    """Neighbor All to All."""
    _, sources, destinations, _ = self._neighbors
    serialized = [*map(serialize, _one_for_each(sendobj, len(destinations)))]
    headers = bytearray(HEADER_BYTES * len(sources))
    self._Neighbor_alltoall(b"".join([header for header, _ in serialized]), headers)
    payloads = [payload for _, payload in serialized]
    outgoing = [b"".join(payloads), [*map(len, payloads)]]
    return receive_objects(headers, lambda *room: self._Neighbor_alltoallv(outgoing, [*room]))


def _one_for_each(given: Iterable[Any] | None, count: int) -> list[Any]:
    objects = [None] * count if given is None else [*given]
    if len(objects) != count:
        raise BadValue(f"expecting {count} items, got {len(objects)}")
    return objects


def _serialize_each(
    buffers: ObjectBuffers, given: Iterable[Any] | None
) -> tuple[bytearray, list[Any] | None]:
    """Each receiver sees only one header, so all of them say whether any object has a payload."""
    headers, payloads = bytearray(), []
    for obj in _one_for_each(given, buffers.size):
        header, payload = serialize(obj)
        headers += header
        payloads.append(payload)
    if not any(payloads):
        return headers, None
    headers[PAYLOADS_FOLLOW::HEADER_BYTES] = [True] * buffers.size
    return headers, payloads


def _line_up(payloads: list[Any], rank: int) -> tuple[Any, Any, list[int]]:
    """This rank's own payload, which stays, and the others' in one buffer with their lengths."""
    own = payloads.pop(rank)
    lengths = [*map(len, payloads)]
    lengths.insert(rank, 0)
    return own, payloads[0] if len(payloads) == 1 else b"".join(payloads), lengths
