"""neighbor_allgather and neighbor_alltoall. Only its two ends know whether an object has a payload,
so every call makes both steps."""

from collections.abc import Iterable
from typing import Any

from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.api.objects.collectives import one_for_each
from hccl_mpi.arguments.object_buffers import receive_objects
from hccl_mpi.arguments.serialization import HEADER_BYTES, serialize


def neighbor_allgather(self: BaseComm, sendobj: Any) -> list[Any]:
    """Neighbor Gather to All."""
    header, payload = serialize(sendobj)
    headers = bytearray(HEADER_BYTES * len(self._neighbors.sources))
    self._Neighbor_allgather(header, headers)
    return receive_objects(headers, lambda *room: self._Neighbor_allgatherv(payload, [*room]))


def neighbor_alltoall(self: BaseComm, sendobj: Iterable[Any] | None) -> list[Any]:
    """Neighbor All to All."""
    _, sources, destinations, _ = self._neighbors
    serialized = [*map(serialize, one_for_each(sendobj, len(destinations)))]
    headers = bytearray(HEADER_BYTES * len(sources))
    self._Neighbor_alltoall(b"".join([header for header, _ in serialized]), headers)
    payloads = [payload for _, payload in serialized]
    outgoing = [b"".join(payloads), [*map(len, payloads)]]
    return receive_objects(headers, lambda *room: self._Neighbor_alltoallv(outgoing, [*room]))
