"""A latency and bandwidth model of each level: inside a host, between hosts, between pods.

The ranks of a host share one network link, so costs are counted for the busiest link.
"""

from collections.abc import Iterable
from math import inf

from hccl_mpi.algorithms.catalog import Cost
from hccl_mpi.executors.wiring import network_ports
from hccl_mpi.native import lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.schedule.call import KIB, Call
from hccl_mpi.topology.profile import Layer

BETWEEN_DIES = 3  # It follows the three levels in `layers`.

CONTEXT_SWITCH = 5e-6
# For each further chunk of a message: to pack it, and to unpack or sum it at the other end.
PER_CHUNK = 50e-9

# Without a rule, a slice holds this much of the vector, or more to keep its chunks this large.
SLICE_BYTES = 256 * KIB
CHUNK_BYTES = 32 * KIB
# RDMA moves a larger message with no copy, and its question costs little.
RDMA_CHUNK_BYTES = 256 * KIB
LEAST_TCP_LATENCY = 4e-6


def network_chunk_bytes(call: Call) -> int:
    is_rdma = call.profile.between_hosts.latency < LEAST_TCP_LATENCY
    return RDMA_CHUNK_BYTES if is_rdma else int(lib.HCCL_TCP_CHUNK_BYTES)


def layers(call: Call) -> tuple[Layer, ...]:
    """By level. When ranks share cores, they wait for their turn and for each other's messages."""
    profile, ports = call.profile, network_ports(call.topology)
    plain = (
        profile.shared_memory if call.shared_memory else profile.local_p2p,
        profile.between_hosts.scaled(slower=1 / ports[0]),
        profile.between_pods.scaled(slower=1 / ports[1]),
        profile.between_dies,
    )
    if not call.oversubscribed:
        return plain
    return tuple(
        Layer(layer.latency + CONTEXT_SWITCH, 2 * layer.per_message, layer.per_byte)
        for layer in plain
    )


class Stage(NamedTuple):
    """One algorithm's load on one level."""

    level: int
    cost: Cost
    share: float = 1  # The vectors that cross a link for each one that `cost` counts.
    planes: float = 1  # Likewise for messages.


def seconds(
    call: Call, stages: Iterable[Stage], slices: int = 1, lanes: int = 1, message_bytes: float = inf
) -> float:
    """`message_bytes` bounds the mean size of a message on the network."""
    by_level = layers(call)
    total = 0.0
    for level, cost, share, planes in stages:
        layer = by_level[level]
        # A round overlaps with those of the other slices in flight.
        total += layer.latency * (
            cost.rounds + (slices - 1) * min(cost.rounds, cost.messages) / lanes
        )
        fewest = call.nbytes * share * cost.volume / message_bytes if level else 0
        total += layer.per_message * max(cost.messages * planes * slices, fewest)
        total += layer.per_byte * call.nbytes * share * (cost.volume + cost.relayed / slices)
    return total


def packing_seconds(stages: Iterable[Stage], chunks_in_vector: int) -> float:
    """For one slice. On thousands of ranks a message may hold thousands of chunks."""
    return PER_CHUNK * sum(
        max(0, chunks_in_vector * cost.volume * share / planes - cost.messages)
        for level, cost, share, planes in stages
        if level != BETWEEN_DIES and planes
    )
