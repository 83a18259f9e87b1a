"""A latency and bandwidth model of each level: inside a host, between hosts, between pods.

The ranks of a host share one network link, so costs are counted for the busiest link.
"""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from hccl_mpi.algorithms.catalog import Cost
from hccl_mpi.executors.call import KIB, Call


class Layer(NamedTuple):
    """In seconds."""

    latency: float
    per_message: float
    per_byte: float


SHARED_MEMORY = Layer(0.4e-6, 0.1e-6, 1 / 6e9)
LOCAL_P2P = Layer(0.8e-6, 0.5e-6, 1 / 5e9)
NETWORK = Layer(10e-6, 10e-6, 8 / 1e9)
BETWEEN_PODS = Layer(25e-6, 10e-6, 16 / 1e9)
CONTEXT_SWITCH = 5e-6

# Without a rule, a slice holds this much of the vector, or more to keep its chunks this large.
SLICE_BYTES = 256 * KIB
CHUNK_BYTES = 32 * KIB
# Over TCP, Open MPI asks before it sends 64 KiB, and the answer queues behind the peer's own data.
NETWORK_CHUNK_BYTES = 60 * KIB


def layers(call: Call) -> tuple[Layer, ...]:
    """By level. When ranks share cores, they wait for their turn and for each other's messages."""
    plain = (SHARED_MEMORY if call.shared_memory else LOCAL_P2P, NETWORK, BETWEEN_PODS)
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
