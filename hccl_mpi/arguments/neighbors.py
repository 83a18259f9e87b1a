"""Checks the buffers of a neighbourhood collective. Its blocks are compared as bytes."""

from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from hccl_mpi.arguments.buffer_spec import BufferSpec, counted_blocks, even_blocks, typed_blocks
from hccl_mpi.arguments.calls import CheckedCall, Invocation
from hccl_mpi.errors import BadValue
from hccl_mpi.native.elements import NO_OP
from hccl_mpi.schedule.collectives import Neighborhood
from hccl_mpi.schedule.neighbors import Neighbors


def check_neighbor_call(call: Invocation, neighbors: Neighbors) -> CheckedCall:
    """Raises Fallback for what only MPI can run."""
    assert isinstance(call.collective, Neighborhood)
    gathers, has_counts = call.collective.gathers, call.collective.has_counts

    def read(name: str, given: Any, peers: Sequence[int], is_one_block: bool) -> BufferSpec | None:
        writable = name == "recvbuf"
        if not peers:
            return None
        if given is None:
            return even_blocks(name, [None, 0, MPI.BYTE], writable)
        if call.typed or (has_counts and not is_one_block):
            read_blocks = typed_blocks if call.typed else counted_blocks
            return read_blocks(name, given, writable, len(peers), peers)
        return even_blocks(
            name, given, writable, 1 if is_one_block else len(peers), beyond_view=True
        )

    sent = read("sendbuf", call.sendbuf, neighbors.destinations, gathers)
    received = read("recvbuf", call.recvbuf, neighbors.sources, False)
    for source, result in neighbors.own_blocks():
        assert sent and received
        length, room = sent.length_of(0 if gathers else source), received.length_of(result)
        if length != room:
            raise BadValue(
                f"recvbuf has {room} bytes in block {result}, "
                f"expected the {length} that this rank sends to itself",
                error_class=MPI.ERR_COUNT,
            )
    return CheckedCall(call.collective, 0, NO_OP, sent, received)
